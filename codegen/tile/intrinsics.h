#pragma once

#include "attnc/dsl/expr.h"

namespace attnc {

/// The functions that lowering adds to the language. Each is a helper of the same name in a target's prelude.
enum class Intrinsic : uint8_t {
  // The trailing row maximum.
  FusedDecay,      ///< (x, maximum, scale): decay((x - maximum) * scale), too large by the maximum's excess
  FusedExcess,     ///< (maximum, scale): that factor, which a rounding leaves near 1
  FusedRescaling,  ///< (maximum, new maximum, scale): what turns decays for the one into those for the other
  // A CPU's.
  Pair,       ///< (a, b): two bf16 numbers in one lane
  PairAt,     ///< (read): an element and its neighbour, likewise
  NibblesAt,  ///< (read): the 4-bit numbers from that byte on, one to a lane
  // A GPU's. The first two bind their first operand.
  FindRun,       ///< (run, place, runs, first place): the last run that starts at or before the place
  FindStep,      ///< (index, from, limit, step, filter): the first step from there on that passes
  Larger,        ///< (a, b): a maximum that passes over NaN
  QuickExp,      ///< (x): within about |x| + 2 units in the last place, and 0 where that is denormal
  QuickTanh,     ///< (x): within 3e-7, and within 1e-4 of its own size
  AnyDiffers,    ///< (tile's name): whether any of the warp's elements is not 1
  SumOfLanes,    ///< (x, count): the sum over each `count` neighbouring lanes
  Quotient,      ///< (a, b): a / b, where both fit 31 bits and b is positive
  BufferToFill,  ///< (ring's name): the buffer at which its writer stands
  BufferToRead,  ///< (ring's name): the same for its reader
  OfFirstLane,   ///< (x): as the warp's first lane has it, so that a compiler knows that all lanes agree
  DrawTask,      ///< (counter): its value, which it then raises by one
  PowerBelow,    ///< (x): the largest power of two that is at most x, which is a positive normal number
  Nibble,  ///< (byte, half): its low half or, with 1, its high one, as a signed number. Only dots read it.
  // These bind their first operand too, and all of a block's threads take part.
  SumOfRuns,  ///< (run, runs, count): the sum of the runs' counts
  RunAt,  ///< (run, place, runs, count): the run that holds a place, with the runs laid end to end, or `runs`
  AnyEntry,  ///< (entry, entries, condition): whether it holds for any entry
};

Expr intrinsic(Intrinsic which, Exprs operands, Type type = Type::Real);
bool is_intrinsic(const Expr& e, Intrinsic which);

/// The symbol that `e` binds, if it is an intrinsic that binds one.
Expr bound_by(const Expr& e);

}  // namespace attnc
