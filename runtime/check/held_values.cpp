#include "attnc/runtime/check/held_values.h"

#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

Algorithm hold_values(const Algorithm& algorithm, const std::string& input) {
  const auto held = [&](const Expr& root) {
    return rewrite(root, {}, [&](const Expr& e) {
      const bool moves =
          e.op() == Op::Read && (e.name() == input || algorithm.find_func(e.name()) != nullptr);
      return moves ? Expr::make(Op::Read, e.type(), e.operands(), held_name(e.name())) : Expr();
    });
  };
  const Rule hold = [&](const Expr& e) -> Expr {
    // A comparison or an index has no slope, so a tie in one must not break.
    if (e.op() == Op::StopGradient || e.type() == Type::Bool || e.type() == Type::Int) return held(e);
    if (e.op() != Op::RoundTo) return {};
    const Expr moved = rewrite(e[0], hold);
    return held(e) + select(moved == held(e[0]), 0.0, moved - held(e[0]));
  };

  Algorithm both = algorithm;
  both.inputs.push_back(*algorithm.find_input(input));
  both.inputs.back().name = held_name(input);
  for (FuncDecl& func : both.funcs) {
    func.value = rewrite(func.value, hold);
    if (func.initial.defined()) func.initial = rewrite(func.initial, hold);
  }
  for (FuncDecl func : algorithm.map(held).funcs) {
    func.name = held_name(func.name);
    both.funcs.push_back(std::move(func));
  }
  return both;
}

}  // namespace attnc
