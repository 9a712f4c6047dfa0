// Lesson 1: write attention as maths, run it, and check it.

#include <attnc/runtime/check.h>
#include <attnc/runtime/kernel.h>
#include <attnc/runtime/samples.h>

#include <cstdio>

using namespace attnc;

void attention(Spec& s) {
  // A run-time dimension is read from each call's tensors. A compile-time one is a constant in the kernel.
  // The numbers are only examples.
  const Expr tokens = s.dim("tokens", 128);
  const Expr width = s.comptime("width", 32);
  const Axis i("i", tokens), j("j", tokens), d("d", width), e("e", width);
  const Input q = s.input("q", {i, d}), k = s.input("k", {j, d}), v = s.input("v", {j, e});

  // These are formulas, and compute nothing yet. The kernel never stores the scores.
  const Expr score = sum(d, q(i, d) * k(j, d)) / sqrt(width);
  s.output("out", q.dtype(), {i, e})(i, e) = sum(j, softmax(j, score) * v(j, e));
}

int main() {
  const Variant variant{"attention", "plain softmax attention", attention};
  const Problem problem = Problem::example(variant, {});
  const Tensors inputs = sample_inputs(problem, Sampling::Varied);

  const Kernel kernel(variant);
  const Tensors outputs = kernel(inputs);  // The first call compiles.

  // The reference runs the same formulas in float64, one element at a time.
  const OutputCheck check = check_outputs(problem, inputs, outputs).at(0);
  std::puts(to_string(check).c_str());
  return check.passed() ? 0 : 1;
}
