// Writes a new kind of attention, compiles it, checks it against the reference and times it.

#include <fmt/core.h>

#include <cstdio>

#include "attnc/dsl/print.h"
#include "attnc/dsl/spec.h"
#include "attnc/runtime/check.h"
#include "attnc/runtime/kernel.h"
#include "attnc/runtime/kernel_cache.h"
#include "attnc/runtime/samples.h"
#include "attnc/runtime/timing.h"
#include "attnc/runtime/work.h"

using namespace attnc;

namespace {

/// Each token attends to a window of those before it, and less to the farther ones.
///
/// This is only the maths. The compiler derives the tiles, the online softmax, and which tiles to skip.
void fading_attention(Spec& s) {
  const Expr tokens = s.dim("tokens", 4096), width = s.comptime("width", 64);
  const Axis h("h", s.comptime("heads", 8)), i("i", tokens), j("j", tokens), d("d", width), e("e", width);
  const Input q = s.input("q", {h, i, d}), k = s.input("k", {h, j, d}), v = s.input("v", {h, j, e});

  const Expr distance = i - j;
  const Expr score = sum(d, q(h, i, d) * k(h, j, d)) / sqrt(width) - s.param("fade", 0.01) * distance;
  const Expr visible = distance >= 0 && distance < s.param("window", 512);
  s.output("out", q.dtype(), {h, i, e})(h, i, e) = sum(j, softmax(j, score, visible) * v(h, j, e));
}

bool demonstrate() {
  const Variant variant{"fading_attention", "a sliding window with a distance penalty", fading_attention};
  const Problem problem = Problem::example(variant, {});
  const Tensors inputs = sample_inputs(problem, Sampling::Full);
  fmt::print("{}: {}\n\n{}\n", variant.name, variant.summary, print_definitions(problem.algorithm));
  fmt::print("inputs   q, k and v, each {}\n", describe(inputs.at("q")));

  const Kernel kernel(variant);
  const Stopwatch stopwatch;
  kernel.prepare(inputs);
  const double milliseconds = stopwatch.seconds() * 1e3;
  fmt::print("kernel   {} in {:.0f} ms\n",
             cache_info().compilations > 0 ? "compiled" : "loaded from the cache", milliseconds);

  const Tensors outputs = kernel(inputs);
  const OutputCheck check = check_outputs(problem, inputs, outputs).front();
  fmt::print("check    {} the float64 reference: error {:.1e}, tolerance {:.0e}\n",
             check.passed() ? "agrees with" : "DISAGREES with", check.error, check.tolerance);

  const Call in_place{.outputs = outputs};
  const double seconds = time_in_turn({[&] { kernel(inputs, in_place); }}).front();
  fmt::print("speed    {:.1f} ms a call, {:.0f} GFLOP/s\n", seconds * 1e3,
             count_work(problem, inputs).flops / seconds / 1e9);
  return check.passed();
}

}  // namespace

int main() {
  try {
    return demonstrate() ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
