#include "attnc/codegen/gradient/tape.h"

#include <algorithm>

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::gradient {

Tape::Tape(const Algorithm& forward, Weights softmax, Names& names)
    : forward_(forward), softmax_(softmax), names_(names) {
  for (const FuncDecl& func : forward.funcs) {
    nodes_[func.name] = {};
    if (func.placement == Placement::Scan) {
      funcs_.push_back(func);
      continue;
    }
    const bool is_own_record = is_reduction(func.value.op()) || func.value.op() == Op::SoftmaxWeight;
    if (is_own_record && subtract(free_axes(func.indices), func.value.free_axes()).empty() &&
        (func.value.op() != Op::SoftmaxWeight || softmax == Weights::Saved)) {
      saved_.emplace(func.value, func.element());
    }
    const ptrdiff_t first = std::ssize(funcs_);
    record(func.value, func);
    // What shares the func's own loop comes right before it.
    const auto has_softmax = [](const FuncDecl& saved) {
      return any_node(saved.value, [](const Expr& e) { return e.op() == Op::Softmax; });
    };
    std::vector<FuncDecl> sharing;
    std::copy_if(funcs_.begin() + first, funcs_.end(), std::back_inserter(sharing), has_softmax);
    funcs_.erase(std::remove_if(funcs_.begin() + first, funcs_.end(), has_softmax), funcs_.end());
    funcs_.insert(funcs_.end(), sharing.begin(), sharing.end());
    funcs_.push_back(func);
  }
}

Expr Tape::save(const std::string& hint, const Expr& value, const FuncDecl& func) {
  return funcs_
      .emplace_back(func_over(names_.fresh("saved_" + hint), value.free_axes(), value, func, forward_))
      .element();
}

void Tape::record(const Expr& e, const FuncDecl& func) {
  if (e.op() == Op::Ranked || !seen_.insert(e).second) return;
  for (const Expr& operand : e.operands()) record(operand, func);
  if (!is_reduction(e.op()) && e.op() != Op::SoftmaxWeight) return;
  nodes_[func.name].push_back(e);
  if (saved_.contains(e)) return;
  if (e.op() == Op::Softmax) {
    const Expr total = Expr::make(Op::SoftmaxSum, Type::Real, {e});
    const Expr top = Expr::make(Op::SoftmaxMax, Type::Real, {e});
    // With the lse alone, a row whose bias is -1e9 throughout would lose the logarithm of its sum.
    const Expr peak = save("peak", select(total == 0.0, 0.0, top), func);
    statistics_[e] = {peak, save("norm", select(total == 0.0, 0.0, 1.0 / total), func)};
  } else if (e.op() == Op::SoftmaxWeight) {
    if (softmax_ == Weights::Saved) saved_[e] = save("weights", e, func);
  } else if (online_weight(e).defined() || subtract(e.free_axes(), free_axes(func.indices)).empty()) {
    saved_[e] = save(e.op() == Op::Sum ? "sum" : "max", e, func);
  }
}

Expr Tape::share_of(const Expr& score, const Expr& softmax) const {
  const auto& [peak, norm] = statistics_.at(softmax);
  // The score is computed again, maybe in another order, so it can pass the peak by a rounding.
  return decay(min(0.0, score - peak)) * norm;
}

Expr Tape::recall(const Expr& e, const Expr& mask) const {
  return rewrite(e, [&](const Expr& part) -> Expr {
    if (const auto found = saved_.find(part); found != saved_.end()) return found->second;
    if (part.op() == Op::SoftmaxWeight) {
      const Expr unknown = all_of(subtract(flatten(recall(part[2]), Op::And), flatten(mask, Op::And)));
      return simplify(select(unknown, share_of(recall(part[1], mask), part[0]), 0.0));
    }
    if (part.op() != Op::SoftmaxMax && part.op() != Op::SoftmaxSum) return {};
    const auto& [peak, norm] = statistics_.at(part[0]);
    return part.op() == Op::SoftmaxMax ? select(norm == 0.0, -kInfinity, peak)
                                       : select(norm == 0.0, 0.0, 1.0 / norm);
  });
}

}  // namespace attnc::gradient
