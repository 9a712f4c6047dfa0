#pragma once

#include <functional>
#include <optional>

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/stage.h"

/// Fuses a scan with the definitions that read it, so that its state never leaves a task.
namespace attnc {

/// Whether a func is a scan whose steps are chunks of another's.
bool is_chunked(const FuncDecl& func);

/// A scan that a definition reads, or whose locals it reads, or null. After separate_readouts() all that it
/// reads have one time.
const FuncDecl* scan_read_by(const FuncDecl& func, const Algorithm& algorithm);

/// Moves each func that reads a scan's locals behind that scan, and so behind all that its loop needs.
Algorithm put_after_scans(Algorithm algorithm);

/// Leaves only readers that can run inside their scan's loop. Any other reads a stored func instead: the
/// smallest reduction of the state that it needs, or failing that the state at every step.
Separated separate_readouts(Algorithm algorithm);

/// The axes of the state `element` at which every read in `root` is at the axis itself, and no reduction has
/// bound it.
Exprs independent_in(const Expr& root, const Expr& element);

/// Which of a state's `axes` makes the best rows, if there are any. It is the last, unless a long one shares
/// the vectors that the update reads, as queries share the keys.
Expr best_rows(const Exprs& axes, const Expr& update, const Expr& element,
               const std::function<bool(const Expr&)>& is_short);

/// The stage for one such reader. It runs the scans that the reader needs, and those that they need.
Stage scan_stage(const Store& store, const Algorithm& algorithm);

/// One loop for two stages, if they have a scan in common and the same tasks can serve both.
std::optional<Recurrence> joined_scans(const Stage& a, const Stage& b);

/// Gives the axes of a scan's stage their parts, once it has all its stores.
void share_out_state(Stage& stage);

}  // namespace attnc
