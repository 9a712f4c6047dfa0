#include "attnc/codegen/scan/running_sums.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// A sum of up to this many terms costs less inside a tile than a scan's own pass over memory.
constexpr int64_t kLongestSummedAgain = 128;

/// `scale` times the sum of `term` over the first `count` positions of `axis`, or over the last.
struct RunningSum {
  Expr axis;
  Expr term;
  Expr scale;
  Expr count;
  bool is_from_end;
};

std::optional<RunningSum> as_running_sum(const Expr& e) {
  if (e.op() != Op::Sum || (e[0].extent().is_const() && e[0].extent().integer() <= kLongestSummedAgain))
    return std::nullopt;
  const Expr& axis = e[0];
  Exprs moving;
  Exprs fixed;
  for (const Expr& factor : flatten(e[1], Op::Mul))
    (factor.depends_on(axis) ? moving : fixed).push_back(factor);
  const Exprs conditions = flatten(e[2], Op::And);
  for (const Expr& limit : conditions) {
    if ((limit.op() != Op::Less && limit.op() != Op::LessEqual) || limit[0].type() != Type::Int) continue;
    // The limit holds where this is not negative.
    const Expr room = simplify(limit[1] - limit[0] - (limit.op() == Op::Less ? 1 : 0));
    const int64_t growth = slope(room, axis).value_or(0);
    if (std::abs(growth) != 1) continue;
    Exprs inside;
    Exprs outside = {limit};
    for (const Expr& other : subtract(conditions, {limit}))
      (other.depends_on(axis) ? inside : outside).push_back(other);
    const Expr term = simplify(select(all_of(inside), product_of(moving, Type::Real), 0.0));
    const Expr count = simplify(substitute(room, {{axis, growth < 0 ? 0 : axis.extent() - 1}}) + 1);
    if (subtract(count.free_axes(), free_axes({term, axis})).empty()) continue;
    return RunningSum{axis, term, product_of(fixed, Type::Real),
                      simplify(select(all_of(subtract(outside, {limit})), count, 0)), growth > 0};
  }
  return std::nullopt;
}

class RunningSums {
 public:
  explicit RunningSums(Algorithm algorithm) : algorithm_(std::move(algorithm)), names_(algorithm_) {
    std::vector<FuncDecl> funcs;
    for (FuncDecl func : algorithm_.funcs) {
      func.value = rewrite(func.value, {}, [&](const Expr& e) {
        if (e.op() != Op::Sum || !reads_in(e, func.name).empty()) return Expr();
        if (const auto sum = as_running_sum(e)) return read(*sum, func, funcs);
        // A gradient has its short sums innermost, where they would hide a running one.
        const Expr& inner = e[1];
        if (inner.op() != Op::Sum || !inner[0].extent().is_const() || !inner[2].is(true) ||
            e.depends_on(inner[0]))
          return Expr();
        const auto sum = as_running_sum(e.with({e[0], inner[1], e[2]}));
        return sum ? inner.with({inner[0], read(*sum, func, funcs), true}) : Expr();
      });
      funcs.push_back(std::move(func));
    }
    algorithm_.funcs = std::move(funcs);
  }

  Algorithm result() && { return std::move(algorithm_); }

 private:
  Expr read(const RunningSum& sum, const FuncDecl& reader, std::vector<FuncDecl>& funcs) {
    const Expr time = scan::unused_axis("step", sum.axis.extent(), {sum.term});
    const Expr term =
        simplify(substitute(sum.term, {{sum.axis, sum.is_from_end ? time.extent() - 1 - time : time}}));
    if (!totals_.contains(term + time)) {
      const Exprs others = subtract(free_axes({time, term}), {time});
      FuncDecl state = scan::new_scan(names_.fresh("running_sum"), time, others, 0.0, algorithm_);
      state.value = scan::element_at(state, time, time - 1) + term;
      FuncDecl total =
          scan::laid_out(names_.fresh("running_sums"), unite(others, {time}), state.element(), algorithm_);
      state.is_backward = total.is_backward = reader.is_backward;
      funcs.insert(funcs.end(), {state, total});
      totals_[term + time] = total;
    }
    const Expr total = scan::element_at(totals_.at(term + time), time, min(sum.count, time.extent()) - 1);
    return simplify(select(0 < sum.count && 0 < time.extent(), total * sum.scale, 0.0));
  }

  Algorithm algorithm_;
  Names names_;
  ExprMap<FuncDecl> totals_;
};

}  // namespace

Algorithm scan_running_sums(Algorithm algorithm) { return RunningSums(std::move(algorithm)).result(); }

}  // namespace attnc
