#pragma once

#include <functional>

#include "attnc/codegen/cpu/print/side.h"

namespace attnc::cpu {

/// Spreads a few-rows dot's prefetches evenly over the turns of its innermost loop, in the order of memory.
/// Memory delivers far less to bursts of requests, or to requests that follow the dot's own order.
class Lookahead {
 public:
  /// One block of `rows` runs the innermost loop `sweeps` times, `step` positions to a turn. Opens a scope.
  Lookahead(const Loops& loops, const Dot& dot, const Side& rows, int64_t sweeps, int64_t step, Names& names);

  /// Opens the loop over blocks of rows, and gives the number of braces that took.
  size_t open_rows() const;
  /// Writes the innermost loop. Its turns come in unrolled groups, so what each one asks for is known.
  void take_turns(const std::function<void()>& body) const;

 private:
  bool repeats() const;
  void hold_addresses(const Dot& dot) const;
  int64_t bytes_of(const Prefetch& prefetch) const;
  void ask_at_once(const Prefetch& prefetch, const Exprs& outer, const Exprs& inner) const;
  void spread(const Prefetch& prefetch, const Exprs& axes, int64_t groups, Names& names);

  const Loops& loops_;
  Writer& out_;
  const Side& rows_;
  Expr axis_;
  int64_t step_;
  /// The turns in a group.
  int64_t group_;
  /// Variables of the generated code: one for each tensor, and the counters.
  std::vector<std::string> names_;
  std::string first_, turn_, done_, mark_;
};

}  // namespace attnc::cpu
