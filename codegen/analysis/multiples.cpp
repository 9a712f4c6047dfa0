#include "attnc/codegen/analysis/multiples.h"

#include <algorithm>

#include "attnc/codegen/analysis/linear.h"

namespace attnc {

Multiples::Multiples(const Block& body) {
  walk(body, [&](const Statement& statement) {
    if (const auto* loop = std::get_if<Loop>(&statement)) parts_[loop->index] = {loop->begin, loop->step};
    if (const auto* let = statement.as<Let>()) parts_[let->target] = {let->value};
  });
}

bool Multiples::holds(const Expr& e, int64_t divisor) const {
  const Linear sum = Linear::of(e);
  return sum.constant % divisor == 0 && std::ranges::all_of(sum.terms, [&](const Linear::Term& term) {
           return term.factor % divisor == 0 || holds_for_atom(term.atom, divisor);
         });
}

bool Multiples::holds_for_atom(const Expr& atom, int64_t divisor) const {
  const auto divides = [&](const Expr& e) { return holds(e, divisor); };
  if (atom.op() == Op::Mul) return std::ranges::any_of(atom.operands(), divides);
  if (atom.op() == Op::Min || atom.op() == Op::Max) return std::ranges::all_of(atom.operands(), divides);
  const auto found = parts_.find(atom);
  return found != parts_.end() && std::ranges::all_of(found->second, divides);
}

}  // namespace attnc
