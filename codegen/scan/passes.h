#pragma once

#include <optional>
#include <string>
#include <vector>

#include "attnc/codegen/plan.h"

/// What the rest of the compiler asks of scans, from algorithm to algorithm.
namespace attnc::scan {

/// gradient::backpropagate() for an algorithm that may have scans.
///
/// Each group of them gives way to a form that has its own backward pass. To the rest of the algorithm, the
/// group's readouts are then inputs and its operands are outputs, so one ordinary sweep does all the rest.
std::vector<FuncDecl> backpropagate(const Derivation& derivation,
                                    const std::vector<std::string>& accumulated);

/// A bound algorithm with its scans in the form that these choices ask for, or that suits these sizes.
/// Nothing if that is the form that they have.
std::optional<Algorithm> choose_forms(const Algorithm& algorithm, const Machine& machine,
                                      const Symbols& sizes, const Choices& choices);

/// Decides where the funcs that chunked scans have for each chunk are computed.
///
/// A GPU computes them for all chunks at once, in stages around the scans. On a CPU each scan's own loop
/// computes them into tiles, so that a pass is one sweep over the tokens.
Algorithm place_chunks(Algorithm algorithm, const Machine& machine);

/// The values of `chunk` that are worth timing.
std::vector<int64_t> chunks_to_try(const Algorithm& algorithm, const Machine& machine, const Symbols& sizes);

/// The long scans of a bound algorithm that carry a matrix, but have no chunked form.
std::vector<std::string> scans_without_chunks(const Algorithm& algorithm, const Symbols& sizes);

/// Stores each dear operand of a scan that several heads share, such as a convolved key, so that it is
/// computed once. Requires inlined funcs.
Algorithm share_operands(Algorithm algorithm);

/// Moves a readout's only reader into the scan's loop, if that just scales or places it. First it drops the
/// sums over one position that a form has where a head may have several readers, and has one.
Algorithm merge_readouts(Algorithm algorithm);

}  // namespace attnc::scan
