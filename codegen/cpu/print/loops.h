#pragma once

#include <span>

#include "attnc/codegen/cpu/isa.h"
#include "attnc/codegen/cpu/print/vector_printer.h"

namespace attnc::cpu {

/// What the loop nests of one kernel share: the output, the vector shape, and how each axis is looped over.
class Loops {
 public:
  Loops(Writer& out, const Program& program, const TileKernel& kernel, const Isa& isa, Names& names);

  Writer& out;
  const Program& program;
  const TileKernel& kernel;
  const Isa& isa;
  /// The kernel's names, and those of the variables that have been declared outside any loop.
  Names& names;
  /// Reals in a vector.
  const int width;

  VectorPrinter printer(const Expr& lanes = {}) const { return {program, width, lanes}; }
  std::string scalar(const Expr& e) const { return printer().print(e); }

  /// The most vectors, up to `most`, that divide an axis evenly.
  int vectors_along(const Expr& axis, int most) const;
  /// Vectors in a register block along the rows. Maps along the rows fill whole blocks, so no dot meets stale
  /// memory.
  int row_vectors() const { return row_vectors_; }

  /// Opens a loop over an axis, or over its blocks of `step` positions under the name `index`.
  void open(const Expr& axis) const;
  void open_blocks(const Expr& axis, const std::string& index, int64_t step) const;
  /// Opens a loop over an axis, a vector at a time.
  void open_vectors(const Expr& axis, const std::string& index) const;

 private:
  int row_vectors_;
};

/// Writes maps and reductions that run over the same axes as one loop nest.
void emit_nest(const Loops& loops, std::span<const Statement* const> group);
/// Whether `next` can join such a group.
bool can_join(const Loops& loops, std::span<const Statement* const> group, const Statement& next);

/// Writes a dot as a register-blocked loop nest.
void emit_dot(const Loops& loops, const Dot& dot);

}  // namespace attnc::cpu
