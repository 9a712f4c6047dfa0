#pragma once

#include "attnc/codegen/cuda/block.h"

/// What a call has to do besides computing: checking the inputs that have a domain, which the host cannot
/// read, and padding the rows of outputs that lie past the last offset.
///
/// Blocks of their own do both, after or beside the last kernel. For a bad value they raise the status word,
/// and overwrite the outputs of that value's sequence, or all of them if it belongs to no one sequence.
namespace attnc::cuda {

struct Chores {
  /// The axis of the sequences, the inputs that have entries for each, and the other inputs with a domain.
  Expr sequence;
  std::vector<const InputDecl*> by_sequence;
  std::vector<const InputDecl*> others;
  std::vector<const TileKernel*> paddings;
  /// The kernel whose launch takes those blocks on. Null if they need a launch of their own.
  const TileKernel* host = nullptr;

  bool has_checks() const { return !by_sequence.empty() || !others.empty(); }
  bool is_host(const TileKernel& kernel) const { return host != nullptr && host->name == kernel.name; }
};

Chores chores_of(const Program& program);

/// An input breaks its domain if `fails` holds at any position of `axes`. Its reads are flat and ready to
/// print.
struct Faults {
  /// The last may stop short of the input's end, where no later entry is in use.
  Exprs axes;
  Expr fails;
};

/// Those of one sequence's entries if `position` is defined, and otherwise those of all.
Faults faults_of(const InputDecl& input, const Expr& position, const Program& program, const Names& names);

}  // namespace attnc::cuda
