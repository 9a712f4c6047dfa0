#pragma once

#include "attnc/codegen/stage.h"

namespace attnc {

/// Has a joined sweep add the scores' gradient to that of a bias as it goes, which spares a sweep of its own.
///
/// One task then takes all the sequences that share the bias, in turn. So it needs `cores` tasks without
/// them.
void join_biases(Pipeline& pipeline, int cores);

}  // namespace attnc
