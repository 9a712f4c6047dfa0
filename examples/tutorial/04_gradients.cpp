// Lesson 4: the backward pass is derived. Here it learns the slope of a penalty on distance.

#include <attnc/runtime/samples.h>
#include <attnc/runtime/training.h>
#include <attnc/specs/blocks.h>

#include <cmath>
#include <cstdio>

using namespace attnc;

void fading(Spec& s) {
  const specs::PaddedBatch a(s);
  const Expr penalty = s.input("slope", {})() * (a.i - a.j);
  a.attend(s, softmax(a.j, a.product() * a.heads.usual_scale() - penalty, a.j <= a.i));
}

int main() {
  const Variant variant{"fading", "", fading};
  Tensors inputs = sample_inputs(Problem::example(variant, {{{"heads", 1}, {"q_len", 32}}}), Sampling::Full);
  const Training training(variant, {"slope"});
  const auto forward_at = [&](double slope) {
    inputs.at("slope").set({}, slope);
    return training.forward(inputs);
  };
  const std::vector<double> target = forward_at(0.2).at("out").values();

  double slope = 0.1;
  for (int step = 0; step < 100; ++step) {
    const Tensors results = forward_at(slope);
    // The gradient of half the mean squared error.
    std::vector<double> error = results.at("out").values();
    for (size_t n = 0; n < error.size(); ++n)
      error[n] = (error[n] - target[n]) / static_cast<double>(error.size());
    const Tensor grad_out = Tensor::of(DType::F32, results.at("out").shape(), error);
    slope -= 0.2 * training.backward(inputs, results, {{"grad_out", grad_out}}).at("grad_slope").get({});
  }
  std::printf("the slope was 0.2, and training found %.4f\n", slope);
  return std::abs(slope - 0.2) < 1e-3 ? 0 : 1;
}
