#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"

namespace attnc::cuda {

void approximate_functions(BlockKernel& kernel) {
  if (!kernel.strategy.result_type) return;
  const auto approximate = [](const Expr& e) {
    return e.op() == Op::Tanh ? intrinsic(Intrinsic::QuickTanh, e.operands()) : Expr();
  };
  for_each<Map>(kernel.body, [&](Map& map) {
    if (kernel.is_tile(map.target)) map.value = rewrite(map.value, {}, approximate);
  });
}

}  // namespace attnc::cuda
