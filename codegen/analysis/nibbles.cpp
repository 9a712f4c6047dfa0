#include "attnc/codegen/analysis/nibbles.h"

#include "attnc/codegen/analysis/memory.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/scalar.h"

namespace attnc {

Expr byte_of_nibble(const Expr& e, const Expr& axis, const Program& program) {
  const Exprs reads = collect(e, [](const Expr& part) { return part.op() == Op::Read; });
  const Buffer* buffer = reads.size() == 1 ? program.find(reads[0].name()) : nullptr;
  if (buffer == nullptr || buffer->dtype != DType::I8 || reads[0].number() != 0) return {};
  const Expr place = tile_axis("place of byte", 1, 1);
  const Expr by_place = substitute(reads[0], {{axis / 2, place}});
  if (by_place.depends_on(axis) || !contiguous_axis(by_place, program).same(place)) return {};

  const Expr byte = symbol("byte"), half = symbol("half of byte");
  const Expr formula = substitute(e, {{reads[0], byte}, {axis % 2, half}});
  const auto is_unknown = [&](const Expr& part) {
    return !part.is_const() && !is_pointwise(part.op()) && !part.same(byte) && !part.same(half);
  };
  if (any_node(formula, is_unknown)) return {};
  for (int low = -8; low < 8; ++low) {
    for (int high = -8; high < 8; ++high) {
      const auto gives = [&](int which) {
        return evaluate(formula, {{byte.name(), high * 16 + (low & 15)}, {half.name(), which}});
      };
      if (gives(0) != low || gives(1) != high) return {};
    }
  }
  return reads[0];
}

}  // namespace attnc
