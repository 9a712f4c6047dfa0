#pragma once

#include <optional>

#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/ir.h"

/// Keeps just one slab of a buffer at a time, where its writers and its readers can take turns.
///
///     rows(i / size, n) = ...                  for each slab
///     total(key) = sum(slab, reader:             rows(0, n) = ...    for the tasks i of that slab
///                      rows(slab, ...))          parts(key) += sum(reader: rows(0, ...))
///                                              total(key) = parts(key)
///
/// The loop on the right is the host's. The slabs are added in their order, so the bits repeat.
namespace attnc {

/// A stage's part in such a loop.
struct Slabs {
  Expr count;
  /// For a writer: the task axis that the slabs cut, and its positions in each. A reader has neither, and its
  /// stream starts with the slabs.
  Expr axis;
  Expr size;

  bool are_read() const { return !axis.defined(); }
};

/// Unset if the stage runs once.
std::optional<Slabs> slabs_of(const Plan& plan, size_t place);

/// Moves the kernels of each loop side by side, and cuts its buffers down to one slab. Gives false, and
/// leaves a program that is of no use, if a kernel in a loop needs what is only complete after it.
bool fold_slabs(const Plan& plan, Program& program);

}  // namespace attnc
