#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/gradient/terms.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/codegen/scan/passes.h"
#include "attnc/codegen/schedule/scans.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {
namespace {

class OperandSharer {
 public:
  explicit OperandSharer(const Algorithm& algorithm) : algorithm_(algorithm), names_(algorithm) {
    for (FuncDecl func : algorithm.funcs) {
      if (const FuncDecl* scan = scan_read_by(func, algorithm))
        func.value = rewrite(func.value, [&](const Expr& e) { return shared(e, scan->indices[0]); });
      funcs_.push_back(std::move(func));
    }
  }

  std::vector<FuncDecl> funcs() && { return std::move(funcs_); }

 private:
  bool is_short(const Expr& axis) const { return attnc::is_short(axis, algorithm_); }

  /// A read of a func that holds `e`, if it takes a sum for each element of a vector, and `h / 4` is all that
  /// it knows of the head.
  Expr shared(const Expr& e, const Expr& time) {
    if (e.type() != Type::Real || !e.depends_on(time)) return e;
    const Exprs sums = collect(e, [](const Expr& part) { return is_reduction(part.op()); });
    const auto is_head = [&](const Expr& part) {
      return part.op() == Op::Div && part[0].op() == Op::Axis && is_short(part[0]) &&
             is_short(Axis("size", part[1]));
    };
    const Exprs heads = collect(e, is_head);
    if (sums.empty() || heads.empty()) return e;
    const Expr& head = heads[0];
    const Expr group = unused_axis(head[0].name() + "_group", ceil_div(head[0].extent(), head[1]), {e});
    const FuncDecl probe{.value = substitute(e, {{head, group}})};
    const auto is_plain_vector = [&](const Expr& sum) {
      return !gradient::has_reduction(sum[1]) &&
             std::ranges::count_if(sum.free_axes(), [&](const Expr& axis) { return is_short(axis); }) > 1;
    };
    if (probe.value.depends_on(head[0]) || scan_read_by(probe, algorithm_) != nullptr ||
        !std::ranges::all_of(sums, is_plain_vector))
      return {};
    if (!stored_.contains(probe.value)) {
      Exprs axes = unite({group}, probe.value.free_axes());
      Exprs outer = axes;
      std::erase_if(outer, [&](const Expr& axis) { return is_short(axis); });
      axes = unite(outer, axes);
      FuncDecl& func =
          funcs_.emplace_back(laid_out(names_.fresh("shared_operand"), axes, probe.value, algorithm_));
      func.is_padded = true;
      stored_[probe.value] = func.element();
    }
    return substitute(stored_.at(probe.value), {{group, head}});
  }

  const Algorithm& algorithm_;
  Names names_;
  std::vector<FuncDecl> funcs_;
  ExprMap<Expr> stored_;
};

}  // namespace

Algorithm share_operands(Algorithm algorithm) {
  algorithm.funcs = OperandSharer(algorithm).funcs();
  return algorithm;
}

}  // namespace attnc::scan
