// Lesson 2: a mask is a condition, and the compiler works out which tiles it hides.

#include <attnc/runtime/planner.h>
#include <attnc/runtime/samples.h>
#include <attnc/runtime/tile_map.h>
#include <attnc/specs/blocks.h>

#include <cstdio>

using namespace attnc;

void streaming(Spec& s) {
  // This block declares the usual axes, and q, k and v.
  const specs::PaddedBatch a(s);
  Expr visible = a.j <= a.i;
  // A flag is plain C++: each value gives its own kernel. A parameter can change from call to call.
  if (s.flag("forget")) visible = visible && (a.j < s.param("kept", 4) || a.i - a.j < s.param("window", 128));
  a.attend(s, softmax(a.j, a.product() * a.heads.usual_scale(), visible));
}

size_t tiles_computed(bool forget) {
  const Problem problem =
      Problem::example({"streaming", "", streaming}, {{{"forget", forget}, {"q_len", 2048}}});
  const Plan plan = Planner(problem, {}).plan();
  return map_tiles(plan, problem, sample_inputs(problem, Sampling::Full)).tiles.size();
}

int main() {
  const size_t causal = tiles_computed(false);
  const size_t forgetful = tiles_computed(true);
  std::printf("causal attention computes %zu tiles a head, and with a window, %zu\n", causal, forgetful);
  return forgetful < causal ? 0 : 1;
}
