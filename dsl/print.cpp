#include "attnc/dsl/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

std::string print_constant(const Expr& e) {
  if (e.type() == Type::Bool) return e.is(0) ? "false" : "true";
  return e.type() == Type::Int ? std::to_string(e.integer()) : fmt::format("{}", e.number());
}

std::string print_operand(const Expr& e, int context) {
  return notation(e.op()).precedence < context ? "(" + to_string(e) + ")" : to_string(e);
}

std::string print_reduction(const Expr& e) {
  std::string text = fmt::format("{}({}: {}", notation(e.op()).text, e[0].name(), to_string(e[1]));
  if (!e[2].is(true)) text += " where " + to_string(e[2]);
  if (e.op() == Op::Softmax && !e[3].is(-kInfinity)) text += " with sink " + to_string(e[3]);
  if (e.op() == Op::TopK) text += " keeping " + to_string(e[3]);
  return text + ")";
}

/// Whether a weight is taken at the softmax's own axis, which is all that the DSL can write.
bool is_plain_weight(const Expr& e) {
  return e[0].op() == Op::Softmax && e[0][1].same(e[1]) && e[0][2].same(e[2]);
}

/// Names the parts of an expression that would be too long with each written wherever it is used.
std::string print_in_parts(const Expr& root) {
  constexpr double kLongestPart = 64;
  std::vector<std::string> parts;
  const Expr whole = rewrite(root, {}, [&](const Expr& e) -> Expr {
    if (e.unshared_size() <= kLongestPart || e.op() == Op::Axis) return {};
    const std::string name = fmt::format("part{}", parts.size());
    parts.push_back(fmt::format("{} = {}", name, to_string(e)));
    return symbol(name, e.type());
  });
  return fmt::format("({} in {})", fmt::join(parts, "; "), to_string(whole));
}

std::string print_tensor(const std::string& name, DType dtype, const Exprs& shape) {
  return fmt::format("  {}: {}[{}]", name, to_string(dtype), to_string(shape));
}

}  // namespace

Notation notation(Op op) {
  switch (op) {
    case Op::Or: return {"||", 1};
    case Op::And: return {"&&", 2};
    case Op::Equal: return {"==", 3};
    case Op::NotEqual: return {"!=", 3};
    case Op::Less: return {"<", 4};
    case Op::LessEqual: return {"<=", 4};
    case Op::Add: return {"+", 5};
    case Op::Sub: return {"-", 5};
    case Op::Mul: return {"*", 6};
    case Op::Div: return {"/", 6};
    case Op::Mod: return {"%", 6};
    case Op::Neg: return {"-", kUnary};
    case Op::Not: return {"!", kUnary};
    case Op::Min: return {"min", kAtom};
    case Op::Max: return {"max", kAtom};
    case Op::Abs: return {"abs", kAtom};
    case Op::Exp: return {"exp", kAtom};
    case Op::Log: return {"log", kAtom};
    case Op::Tanh: return {"tanh", kAtom};
    case Op::Sqrt: return {"sqrt", kAtom};
    case Op::Sin: return {"sin", kAtom};
    case Op::Cos: return {"cos", kAtom};
    case Op::Log1p: return {"log1p", kAtom};
    case Op::Expm1: return {"expm1", kAtom};
    case Op::Softplus: return {"softplus", kAtom};
    case Op::Erf: return {"erf", kAtom};
    case Op::Pow: return {"pow", kAtom};
    case Op::StopGradient: return {"stop_gradient", kAtom};
    case Op::BitAnd: return {"bit_and", kAtom};
    case Op::BitOr: return {"bit_or", kAtom};
    case Op::BitXor: return {"bit_xor", kAtom};
    case Op::ShiftLeft: return {"shift_left", kAtom};
    case Op::ShiftRight: return {"shift_right", kAtom};
    case Op::TopK: return {"top_k", kAtom};
    case Op::Ranked: return {"ranked", kAtom};
    case Op::Decay: return {"decay", kAtom};
    case Op::Hash: return {"hash", kAtom};
    case Op::Uniform: return {"uniform", kAtom};
    case Op::Select: return {"select", kAtom};
    case Op::ToReal: return {"to_real", kAtom};
    case Op::ToInt: return {"to_int", kAtom};
    case Op::RoundTo: return {"round_to", kAtom};
    case Op::Sum: return {"sum", kAtom};
    case Op::MaxOver: return {"max_over", kAtom};
    case Op::Softmax: return {"softmax", kAtom};
    case Op::SoftmaxMax: return {"max_of", kAtom};
    case Op::SoftmaxSum: return {"sum_of", kAtom};
    case Op::SoftmaxWeight: return {"weight_of", kAtom};
    case Op::Const:
    case Op::Symbol:
    case Op::Axis:
    case Op::Read:
    case Op::Intrinsic:
    case Op::Load: return {"", kAtom};
  }
  internal_error("not an operator");
}

std::string_view to_string(Type type) {
  switch (type) {
    case Type::Bool: return "a condition";
    case Type::Int: return "an integer";
    case Type::Real: return "a real";
    case Type::SoftmaxState: return "a softmax";
    case Type::Ranking: return "a ranking";
  }
  internal_error("not a type");
}

std::string to_string(const Expr& e) {
  const auto [text, precedence] = notation(e.op());
  if (e.is_const()) return print_constant(e);
  if (e.op() == Op::Symbol || e.op() == Op::Axis) return e.name();
  if (constexpr double kLongest = 1 << 17; e.unshared_size() > kLongest) return print_in_parts(e);
  if (is_reduction(e.op())) return print_reduction(e);
  if (e.op() == Op::SoftmaxWeight && is_plain_weight(e)) return to_string(e[0]);
  if (e.op() == Op::RoundTo) {
    return fmt::format("{}({}, {})", text, to_string(static_cast<DType>(e.integer())), to_string(e[0]));
  }
  if (precedence == kAtom) return fmt::format("{}{}({})", text, e.name(), to_string(e.operands()));
  if (precedence == kUnary) return fmt::format("{}{}", text, print_operand(e[0], kAtom));
  return fmt::format("{} {} {}", print_operand(e[0], precedence), text, print_operand(e[1], precedence + 1));
}

std::string to_string(const Exprs& list) {
  std::string text;
  for (const Expr& e : list) text += (text.empty() ? "" : ", ") + to_string(e);
  return text;
}

std::string to_string(const Domain& domain) {
  if (domain.kind == Domain::Kind::Any) return "";
  if (domain.kind == Domain::Kind::Offsets) {
    return "offsets that start at 0, never fall, and end at or before " + to_string(domain.high);
  }
  return fmt::format("from {} to {}{}", to_string(domain.low), to_string(domain.high),
                     domain.where.is(true) ? "" : ", where used");
}

std::string print_signature(const Algorithm& algorithm) {
  std::string text = algorithm.name + "\ndimensions, with examples\n";
  for (const DimDecl& dim : algorithm.dims) {
    text +=
        fmt::format("  {} = {}{}\n", dim.name, to_string(dim.example), dim.comptime ? " (compile time)" : "");
  }
  if (!algorithm.options.empty()) text += "options\n";
  for (const auto& [name, value] : algorithm.options)
    text += fmt::format("  {} = {}\n", name, describe(value));
  text += "inputs\n";
  for (const InputDecl& input : algorithm.inputs) {
    text += print_tensor(input.name, input.dtype, input.shape);
    if (input.broadcast) text += ", broadcast";
    if (input.domain.kind != Domain::Kind::Any) text += ", " + to_string(input.domain);
    text += "\n";
  }
  std::vector<std::string> absent = algorithm.optional_inputs;
  std::erase_if(absent, [&](const std::string& name) { return algorithm.find_input(name) != nullptr; });
  if (!absent.empty()) text += fmt::format("optional inputs\n  {}\n", fmt::join(absent, ", "));
  text += "outputs\n";
  for (const FuncDecl* output : algorithm.outputs()) {
    text += print_tensor(output->name, output->dtype, output->shape);
    if (!output->overwrites.empty())
      text += (output->in_place ? ", in place in " : ", the next ") + output->overwrites;
    text += "\n";
  }
  if (!algorithm.requirements.empty()) text += "requirements\n";
  for (const Requirement& requirement : algorithm.requirements) text += "  " + requirement.message + "\n";
  return text;
}

std::string print_definitions(const Algorithm& algorithm) {
  std::string axes;
  std::string lines;
  ExprSet seen;
  ExprMap<Expr> named;
  const Rule shorten = [&](const Expr& e) -> Expr {
    if (e.op() == Op::Axis && seen.insert(e).second) {
      axes += fmt::format("axis {} < {}\n", e.name(), to_string(e.extent()));
    }
    // The score and the mask stand in the softmax's own line, so only the position is left to show.
    if (e.op() == Op::SoftmaxWeight) return e.with(unite({e[0]}, subtract(e.free_axes(), e[0].free_axes())));
    if (!is_reduction(e.op())) return {};
    if (!named.contains(e)) {
      const std::string name = fmt::format("{}{}", notation(e.op()).text, named.size());
      lines += fmt::format("{}({}) = {}\n", name, to_string(e.free_axes()), to_string(e));
      named[e] = Expr::make(Op::Read, e.type(), e.free_axes(), name);
    }
    return named[e];
  };
  for (const FuncDecl& func : algorithm.funcs) {
    const Expr target = rewrite(Expr::make(Op::Read, Type::Real, func.indices, func.name), {}, shorten);
    const Expr value = rewrite(func.value, {}, shorten);
    const Expr initial = func.initial.defined() ? rewrite(func.initial, {}, shorten) : Expr();
    if (func.sorts()) {
      lines += fmt::format("{} {} by {}\n", to_string(target),
                           func.placement == Placement::Sorted ? "sorted" : "counted", to_string(value));
      continue;
    }
    lines += fmt::format("{} = {}", to_string(target), to_string(value));
    if (initial.defined()) lines += ", starting from " + to_string(initial);
    if (!func.is_total() && !initial.defined())
      lines +=
          ", elsewhere " + (func.in_place ? "as in " + func.overwrites : fmt::format("{}", func.padding));
    lines += "\n";
  }
  return axes + lines;
}

}  // namespace attnc
