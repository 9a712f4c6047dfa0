#pragma once

#include <string>

#include "attnc/dsl/algorithm.h"

/// Where the funcs that are derived from a scan keep their elements.
namespace attnc::scan {

/// A stored func that holds `value` at each position of `axes`, which bring the axes of their extents. Runs
/// that lie end to end in the inputs do so here too, so a ragged batch takes no more room than its tokens.
FuncDecl laid_out(std::string name, const Exprs& axes, const Expr& value, const Algorithm& algorithm);

/// The element of `func` at which its axis `axis` has the value `position`.
Expr element_at(const FuncDecl& func, const Expr& axis, const Expr& position);

/// A definition whose axis `time` runs over `position` instead. Positions past its extent are not written.
FuncDecl defined_at(FuncDecl func, const Expr& time, const Expr& position, const Expr& value);

/// A stored func with an element for each chunk of `length` steps of `time`, and each position of `outer` and
/// `inner`. The chunks of packed runs are packed too.
FuncDecl per_chunk(std::string name, const Exprs& outer, const Expr& chunk, const Exprs& inner,
                   const Expr& time, const Expr& length, const Algorithm& algorithm);

/// A scan over `axes` along `time`, whose update is yet to be given.
FuncDecl new_scan(std::string name, const Expr& time, const Exprs& axes, const Expr& initial,
                  const Algorithm& algorithm);

Exprs state_axes(const FuncDecl& scan);

/// Whether a read of a scan is before or after the present step.
bool is_at_step(const Expr& read, const FuncDecl& scan);

/// `axes` in the order that tensors of tokens tend to have: the batch, the time, and then the rest.
Exprs in_token_order(const Exprs& axes, const FuncDecl& scan, const Algorithm& algorithm);

/// The sum over several axes, the last innermost, with the factors that none of them moves outside.
Expr summed(const Exprs& axes, const Expr& value);

/// An axis that none of `users` knows already.
Expr unused_axis(const std::string& hint, const Expr& extent, const Exprs& users);

}  // namespace attnc::scan
