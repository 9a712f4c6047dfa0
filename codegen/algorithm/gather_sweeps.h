#pragma once

#include "attnc/dsl/algorithm.h"

namespace attnc {

/// Orders a backward pass so that the definitions which sweep over scores are neighbours, and can share one
/// sweep. Whatever they need goes before them all, and whatever needs them goes after.
std::vector<FuncDecl> gather_sweeps(std::vector<FuncDecl> funcs);

}  // namespace attnc
