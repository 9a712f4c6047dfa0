#pragma once

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/stage.h"

/// Fuses a scan with the definitions that read it, so that its state never leaves a task.
namespace attnc {

/// A scan that a definition reads, or null. After separate_readouts() there is at most one besides itself.
const FuncDecl* scan_read_by(const FuncDecl& func, const Algorithm& algorithm);

/// Leaves only readers that can run inside their scan's loop. Any other reads a stored func instead: the
/// smallest reduction of the state that it needs, or failing that the state at every step.
Separated separate_readouts(Algorithm algorithm);

/// The stage that runs `scan` for one such reader.
Stage scan_stage(const Store& store, const FuncDecl& scan, const Algorithm& algorithm);

/// Gives the axes of a scan's stage their parts, once it has all its stores.
void share_out_state(Stage& stage);

}  // namespace attnc
