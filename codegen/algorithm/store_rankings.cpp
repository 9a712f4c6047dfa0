#include "attnc/codegen/algorithm/store_rankings.h"

#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Whether a func holds every rank of one ranking along its last axis, and nothing else.
bool is_list_of_positions(const FuncDecl& func) {
  if (func.value.op() != Op::ToReal || func.value[0].op() != Op::Ranked || func.indices.empty()) return false;
  const Expr& ranking = func.value[0][0];
  const Expr& rank = func.value[0][1];
  return rank.op() == Op::Axis && rank.same(func.indices.back()) && rank.extent().same(ranking[3]) &&
         !ranking.depends_on(rank) && subtract(free_axes(func.indices), func.value.free_axes()).empty() &&
         !rank.same(ranking[0]);
}

class RankingStorer {
 public:
  explicit RankingStorer(Algorithm algorithm) : algorithm_(std::move(algorithm)), names_(algorithm_) {
    for (FuncDecl& func : std::exchange(algorithm_.funcs, {})) {
      const Rule look_up = [&](const Expr& e) { return e.op() == Op::Ranked ? position(e, func) : Expr(); };
      for (Expr& index : func.indices) index = rewrite(index, {}, look_up);
      if (func.initial.defined()) func.initial = rewrite(func.initial, {}, look_up);
      if (is_list_of_positions(func) && func.placement != Placement::Inlined) {
        const Expr ranking = rewrite(func.value[0][0], {}, look_up);
        func.value = to_real(func.value[0].with({ranking, func.value[0][1]}));
      } else {
        func.value = rewrite(func.value, {}, look_up);
      }
      algorithm_.funcs.push_back(std::move(func));
    }
  }

  Algorithm result() && { return std::move(algorithm_); }

 private:
  Expr position(const Expr& ranked, const FuncDecl& user) {
    const Expr& ranking = ranked[0];
    const Expr& rank = ranked[1];
    if (!lists_.contains(ranking)) lists_[ranking] = store(ranking, user);
    Exprs indices = lists_[ranking].operands();
    indices.back() = rank;
    // The limits are for the proofs that what is read through a position is in range.
    const Expr found = clamp(to_int(lists_[ranking].with(indices)), -1, ranking[0].extent() - 1);
    const bool is_in_range = rank.op() == Op::Axis && rank.extent().same(ranking[3]);
    return is_in_range ? found : simplify(select(0 <= rank && rank < ranking[3], found, -1));
  }

  Expr store(const Expr& ranking, const FuncDecl& user) {
    if (!reads_in(ranking, user.name).empty())
      refuse("the update of '{}' cannot take a top_k() of that scan", user.name);
    const Exprs axes = ranking.free_axes();
    Expr rank = Axis("rank", ranking[3]);
    const Exprs taken = unite(unite(axes, free_axes(user.indices)), {ranking[0]});
    while (contains(taken, rank)) rank = Axis(rank.name() + "2", ranking[3]);
    const Expr positions = to_real(Expr::make(Op::Ranked, Type::Int, {ranking, rank}));
    FuncDecl list =
        func_over(names_.fresh(user.name + "_top"), unite(axes, {rank}), positions, user, algorithm_);
    list.dtype = real_;
    return algorithm_.funcs.emplace_back(std::move(list)).element();
  }

  Algorithm algorithm_;
  const DType real_ = algorithm_.real_type();
  Names names_;
  /// For each ranking, the element of its func.
  ExprMap<Expr> lists_;
};

}  // namespace

Algorithm store_rankings(Algorithm algorithm) { return RankingStorer(std::move(algorithm)).result(); }

}  // namespace attnc
