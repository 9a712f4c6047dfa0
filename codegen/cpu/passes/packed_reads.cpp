#include "attnc/codegen/cpu/passes/packed_reads.h"

#include "attnc/codegen/analysis/nibbles.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::cpu {

Expr load_nibbles(const Expr& root, const Expr& lanes, const Program& program) {
  if (!lanes.extent().is_const() || lanes.extent().integer() % kMostLanes != 0) return root;
  return rewrite(root, [&](const Expr& e) -> Expr {
    if (e.op() != Op::ToReal || e[0].type() != Type::Int) return {};
    const Expr byte = byte_of_nibble(e[0], lanes, program);
    return byte.defined() ? intrinsic(Intrinsic::NibblesAt, {byte}) : e;
  });
}

bool is_uniform(const Expr& e, const Expr& lanes) {
  const auto is_run = [&](const Expr& part) {
    return part.op() == Op::Div && part[0].same(lanes) && part[1].is_const() &&
           part[1].integer() % kMostLanes == 0;
  };
  return !contains(collect(e, [&](const Expr& part) { return part.same(lanes) || is_run(part); }), lanes);
}

}  // namespace attnc::cpu
