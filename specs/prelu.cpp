#include "attnc/dsl/error.h"
#include "attnc/dsl/spec.h"

namespace attnc::specs {
namespace {

void prelu(Spec& s) {
  const size_t rank = s.rank_of("x", 2);
  if (rank == 0) refuse("'x' has no axes, but it must have at least one, for the channels");
  Exprs at;
  for (size_t n = 0; n + 1 < rank; ++n) {
    const std::string number = std::to_string(n);
    at.push_back(Axis("n" + number, n == 0 ? s.dim("batch", 1024) : s.dim("length" + number, 16)));
  }
  const Axis c("c", s.dim("channels", 256));
  at.push_back(c);
  const Input x = s.input("x", at);
  const Input alpha = s.input("alpha", {c}, {.broadcast = true});
  s.output("out", x.dtype(), at)(at) = select(x(at) > 0.0, x(at), alpha(c) * x(at));
}

}  // namespace

std::vector<Variant> prelu_variants() {
  return {{"prelu", "a rectifier whose slope below zero is learned, for each channel or for all", prelu}};
}

}  // namespace attnc::specs
