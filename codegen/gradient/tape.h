#pragma once

#include <map>

#include "attnc/codegen/analysis/names.h"
#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::gradient {

/// The forward pass, with a func for each value that a backward pass may want to read back.
///
/// Those are each softmax's statistics, and each reduction that is no larger than the func it stands in. Any
/// other, such as a score, is computed again. Names depend on the forward pass alone, so two derivations
/// agree on them.
class Tape {
 public:
  Tape(const Algorithm& forward, Weights softmax, Names& names);

  /// The forward funcs and the saved ones, in order. Many of the latter are never read.
  const std::vector<FuncDecl>& funcs() const { return funcs_; }

  /// The forward pass's reductions and weights, each after those inside it, func by func.
  const Exprs& nodes_of(const FuncDecl& func) const { return nodes_.at(func.name); }

  /// `e` in terms of what was saved. It is needed only where `mask` holds.
  Expr recall(const Expr& e, const Expr& mask = true) const;

  /// The weight that `score` has in a softmax, as its sink does.
  Expr share_of(const Expr& score, const Expr& softmax) const;

 private:
  struct Statistics {
    /// The largest score and the reciprocal of the sum. Both are 0 for an empty row.
    Expr peak;
    Expr norm;
  };

  void record(const Expr& e, const FuncDecl& func);
  Expr save(const std::string& hint, const Expr& value, const FuncDecl& func);

  const Algorithm& forward_;
  Weights softmax_;
  Names& names_;
  std::vector<FuncDecl> funcs_;
  std::map<std::string, Exprs> nodes_;
  ExprSet seen_;
  ExprMap<Expr> saved_;
  ExprMap<Statistics> statistics_;
};

}  // namespace attnc::gradient
