#include <algorithm>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/gradient/scatter.h"
#include "attnc/dsl/ops.h"

namespace attnc::gradient {
namespace {

using Funcs = std::vector<FuncDecl>;

/// The func with a row for each read of a list, if `part` only adds up such rows.
Funcs::iterator rows_of(const FuncDecl& part, Funcs& funcs) {
  Expr term = part.value;
  while (term.op() == Op::Sum) term = term[1];
  return std::ranges::find_if(funcs, [&](const FuncDecl& func) {
    return term.op() == Op::Read && func.name == term.name() && is_in_slabs(func);
  });
}

}  // namespace

bool share_rows(const FuncDecl& narrow, const FuncDecl& wide, Funcs& funcs) {
  const auto added = rows_of(narrow, funcs);
  const auto rows = rows_of(wide, funcs);
  if (added == funcs.end() || rows == funcs.end()) return false;
  const Expr own_column = added->indices.back();
  const Expr column = rows->indices.back();
  if (!wide.indices.back().same(column) || !column.extent().same(wide.shape.back())) return false;

  // The scores lack the column, and must stay the expressions that both sides share.
  const Rule rename_column = [&](const Expr& e) {
    return e.same(own_column) ? column : e.depends_on(own_column) ? Expr() : e;
  };
  const Rule rename_rows = [&](const Expr& e) {
    return e.op() == Op::Read && e.name() == added->name ? rows->element().with(e.operands()) : Expr();
  };
  const auto matches = [&](const Expr& own, const Expr& other) {
    return rewrite(own, rename_column, rename_rows).same(other);
  };
  const auto binds_column = [&](const Expr& e) {
    return is_reduction(e.op()) && e[0].same(column) && e.depends_on(own_column);
  };
  if (!matches(narrow.value, wide.value) || !std::ranges::equal(narrow.indices, wide.indices, matches) ||
      !std::ranges::equal(added->indices, rows->indices, matches) || any_node(added->value, binds_column))
    return false;

  FuncDecl both = *rows;
  both.value = both.value + select(column < own_column.extent(), rewrite(added->value, rename_column), 0.0);
  *std::max(added, rows) = std::move(both);
  funcs.erase(std::min(added, rows));
  return true;
}

}  // namespace attnc::gradient
