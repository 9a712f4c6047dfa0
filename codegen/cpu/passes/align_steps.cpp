#include "attnc/codegen/analysis/multiples.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cpu/passes/passes.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::cpu {

void align_steps(TileKernel& kernel) {
  const Multiples multiples(kernel.body);
  for_each<Loop>(kernel.body, [&](Loop& loop) {
    if (!loop.axis.defined() || capacity_of(loop.axis) > loop.step) return;
    const Rule align = [&](const Expr& e) -> Expr {
      if ((e.op() != Op::Div && e.op() != Op::Mod) || e.type() != Type::Int || !e[0].depends_on(loop.axis) ||
          !e[1].is_const() || e[1].integer() <= 0 || e[1].integer() % loop.step != 0)
        return {};
      const Expr start = simplify(e[0] - loop.axis);
      if (start.depends_on(loop.axis) || !multiples.holds(start, loop.step)) return {};
      if (e.op() == Op::Div) return start / e[1];
      return e[1].is(static_cast<double>(loop.step)) ? loop.axis : start % e[1] + loop.axis;
    };
    rewrite_all(loop.body, [&](const Expr& e) { return rewrite(e, {}, align); });
  });
}

}  // namespace attnc::cpu
