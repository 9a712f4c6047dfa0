// Lesson 3: a schedule says how to compute, never what. Leave it open, pin it, or tune it.

#include <attnc/runtime/check.h>
#include <attnc/runtime/planner.h>
#include <attnc/runtime/samples.h>
#include <attnc/runtime/tuner.h>
#include <attnc/specs/catalogue.h>

#include <cstdio>

using namespace attnc;

int main() {
  const Variant& decode = specs::find("decode");
  const Problem problem = Problem::example(decode, {{{"batch", 1}, {"kv_heads", 1}}});
  const Tensors inputs = sample_inputs(problem, Sampling::Full);
  std::printf("estimated: %s\n", to_string(Planner(problem, {}).plan().schedule()).c_str());

  // This cuts the keys into 7 parts, which run in parallel. The compiler derives their merge.
  const Kernel pinned(decode, {}, {.schedule = {.splits = 7}});
  if (!check_outputs(problem, inputs, pinned(inputs)).at(0).passed()) return 1;

  // The tuner times candidates. A stored winner would serve every later kernel of this shape, unasked.
  std::printf("tuned: %s\n", tune(decode, {}, inputs, {}, {.seconds = 1, .store = false}).schedule.c_str());
}
