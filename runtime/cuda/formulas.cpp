#include "attnc/runtime/cuda/formulas.h"

#include <bit>

#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/scalar.h"

namespace attnc::cuda {

Formulas::Slot Formulas::new_slot(double value) {
  constants_.push_back(value);
  return constants_.size() - 1;
}

Formulas::Slot Formulas::read(const std::string& name, size_t word, Word kind) {
  return named_[name] = inputs_.emplace_back(Input{word, kind, new_slot()}).slot;
}

Formulas::Slot Formulas::add(const Expr& e) {
  if (e.op() == Op::Symbol && named_.contains(e.name())) return named_.at(e.name());
  if (const auto found = known_.find(e); found != known_.end()) return found->second;
  if (e.is_const()) return known_[e] = new_slot(e.number());
  if (!is_pointwise(e.op())) internal_error("the host cannot compute '" + to_string(e) + "'");
  Operation operation{.node = e, .operands = {}, .slot = new_slot()};
  for (size_t n = 0; n < e.operands().size(); ++n) operation.operands.at(n) = add(e[n]);
  return known_[e] = operations_.emplace_back(std::move(operation)).slot;
}

Formulas::Slot Formulas::define(const std::string& name, const Expr& e) {
  const Slot slot = add(e);
  return named_[name] = slot;
}

std::vector<double> Formulas::evaluate(std::span<const int64_t> words) const {
  std::vector<double> values = constants_;
  for (const auto& [word, kind, slot] : inputs_) {
    const auto real = std::bit_cast<double>(words[word]);
    values[slot] = kind == Word::Integer ? static_cast<double>(words[word])
                   : kind == Word::Float ? static_cast<float>(real)
                                         : real;
  }
  for (const auto& [node, from, slot] : operations_)
    values[slot] = apply_op(node, std::array{values[from[0]], values[from[1]], values[from[2]]});
  return values;
}

}  // namespace attnc::cuda
