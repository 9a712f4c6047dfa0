#pragma once

#include <array>
#include <map>
#include <span>

#include "attnc/dsl/rewrite.h"

namespace attnc::cuda {

/// Expressions of a call's arguments, as a list of steps over numbered slots. Names are looked up while the
/// list is built, so a call only does arithmetic, and each shared subexpression once.
class Formulas {
 public:
  using Slot = size_t;
  /// What a word of the arguments holds. A Float is a double that the kernels see in single precision.
  enum class Word : uint8_t { Integer, Double, Float };

  /// Gives the slot that holds a word of the arguments, and calls it `name`.
  Slot read(const std::string& name, size_t word, Word kind = Word::Integer);
  /// Gives the slot that holds `e`, whose symbols must have been named.
  Slot add(const Expr& e);
  /// The same, and calls it `name`.
  Slot define(const std::string& name, const Expr& e);

  /// The value of each slot.
  std::vector<double> evaluate(std::span<const int64_t> words) const;

 private:
  struct Input {
    size_t word;
    Word kind;
    Slot slot;
  };
  struct Operation {
    Expr node;
    std::array<Slot, 3> operands;
    Slot slot;
  };

  Slot new_slot(double value = 0);

  /// What the slots start with.
  std::vector<double> constants_;
  std::vector<Input> inputs_;
  std::vector<Operation> operations_;
  std::map<std::string, Slot> named_;
  ExprMap<Slot> known_;
};

}  // namespace attnc::cuda
