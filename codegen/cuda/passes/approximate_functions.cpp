#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Turns `(x - a) * b` into `x * b - a * b`, where a and b are the same all along `lanes`. Each element then
/// takes one multiply-add. Undefined for a product with no such factors.
Expr distributed(const Expr& product, const Expr& lanes) {
  Exprs factors = flatten(product, Op::Mul);
  const auto is_fixed = [&](const Expr& e) { return e.op() == Op::Read && !e.depends_on(lanes); };
  const auto scale = std::ranges::find_if(factors, is_fixed);
  const auto difference = std::ranges::find_if(
      factors, [&](const Expr& e) { return e.op() == Op::Sub && e[0].depends_on(lanes) && is_fixed(e[1]); });
  if (scale == factors.end() || difference == factors.end()) return {};
  *difference = (*difference)[0] * *scale - (*difference)[1] * *scale;
  factors.erase(scale);
  return product_of(factors, Type::Real);
}

/// Whether `e` is a softmax's weight as a backward pass computes it again, before its row's norm.
bool is_recalled_weight(const Expr& e) {
  return e.op() == Op::Decay && e[0].op() == Op::Min && e[0][0].is(0);
}

/// An exponential that many elements share stays as it is, since the compiler then computes it once.
Expr with_quick_exp(const Expr& root) {
  return rewrite(root, {}, [](const Expr& e) {
    return e.op() == Op::Exp && e.free_axes().size() > 1 ? intrinsic(Intrinsic::QuickExp, e.operands())
                                                         : Expr();
  });
}

void approximate_scores(Map& map) {
  const auto fuse = [&](const Expr& e) {
    const bool is_gradient =
        e.op() == Op::Mul && std::ranges::any_of(flatten(e, Op::Mul), is_recalled_weight);
    return is_gradient ? distributed(e, map.target.operands().back()) : Expr();
  };
  const auto approximate = [](const Expr& e) -> Expr {
    // A score passes its row's peak only by a rounding, which may as well count the other way. An
    // instruction takes an operand's magnitude for free.
    if (is_recalled_weight(e)) return e.with({-abs(e[0][1])});
    return e.op() == Op::Tanh ? intrinsic(Intrinsic::QuickTanh, e.operands()) : Expr();
  };
  if (!map.target.operands().empty()) map.value = rewrite(map.value, fuse);
  map.value = with_quick_exp(rewrite(map.value, {}, approximate));
}

}  // namespace

void approximate_functions(BlockKernel& kernel, const Program& program) {
  if (kernel.real != DType::F32) return;
  const bool is_narrow = kernel.strategy.result_type.has_value();
  for_each<Map>(kernel.body, [&](Map& map) {
    const Buffer* buffer = kernel.is_tile(map.target) ? nullptr : program.find(map.target.name());
    if (is_narrow && kernel.is_tile(map.target)) approximate_scores(map);
    if (buffer != nullptr && size_of(buffer->dtype) == 2) map.value = with_quick_exp(map.value);
  });
  for_each<Dot>(kernel.body, [](Dot& dot) {
    if (dot.is_narrow()) dot.value = with_quick_exp(dot.value);
  });
}

}  // namespace attnc::cuda
