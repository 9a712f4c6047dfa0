#include "attnc/io/spec_nodes.h"

#include <cmath>

#include "attnc/dsl/print.h"
#include "attnc/io/spec_json.h"
#include "attnc/io/spec_words.h"

namespace attnc {
namespace {

size_t place_below(const SpecNodes::Value& place, size_t count) {
  json_fields::require(place.is_number_unsigned() && place.get<size_t>() < count, "a reference", place,
                       fmt::format("the place of a node before {}", count));
  return place.get<size_t>();
}

template <typename Map>
const Map::mapped_type& declared(std::string_view kind, const std::string& name, const Map& known) {
  if (!known.contains(name)) refuse("the {} '{}' is not declared before it is used", kind, printable(name));
  return known.at(name);
}

Expr constant_of(const SpecNodes::Value& node) {
  const Type type =
      spec_words::meaning_of("type", printable(json_fields::text_field(node, "type")), spec_words::kTypes);
  const SpecNodes::Value& value = json_fields::field(node, "value");
  if (type == Type::Real) return SpecNodes::as_real(value);
  json_fields::require(value.is_number_integer(), "'value'", value, "an integer");
  json_fields::require(type == Type::Int || value == 0 || value == 1, "'value'", value, "0 or 1");
  return Expr::constant(type, value.get<double>());
}

size_t arity_of(Op op) {
  switch (op) {
    case Op::Const:
    case Op::Symbol: return 0;
    case Op::Min:
    case Op::Max:
    case Op::Pow:
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor:
    case Op::ShiftLeft:
    case Op::ShiftRight:
    case Op::Ranked:
    case Op::Hash: return 2;
    case Op::Select:
    case Op::Uniform:
    case Op::Sum:
    case Op::MaxOver: return 3;
    case Op::TopK:
    case Op::Softmax: return 4;
    default: return notation(op).precedence < kUnary ? 2 : 1;
  }
}

/// For the parts of uniform(), which the language writes only together.
Expr of_one_type(Op op, Type type, const Exprs& args) {
  for (const Expr& arg : args) {
    if (arg.type() != type)
      refuse("'{}' is {}, but it must be {}", to_string(arg), to_string(arg.type()), to_string(type));
  }
  return Expr::make(op, type, args);
}

/// A "top_k" node stands for its positions, and a "ranked" node picks one of them.
Expr position_at(const Expr& positions, const Expr& rank) {
  if (positions.op() != Op::Ranked) refuse("'{}' is not a top_k", printable(to_string(positions)));
  if (rank.type() != Type::Int) refuse("the rank '{}' is not an integer", printable(to_string(rank)));
  return positions.with({positions[0], rank});
}

}  // namespace

void SpecNodes::check_sizes(const Value& nodes) {
  std::vector<size_t> depths;
  std::vector<size_t> sizes;
  for (const Value& node : nodes) {
    within(fmt::format("nodes[{}]", sizes.size()), [&] {
      json_fields::require_fields(node, {"op", "args", "name", "type", "value", "dtype", "dtype_of"});
      size_t depth = 1;
      size_t size = 1;
      for (const Value& arg : json_fields::list_field(node, "args", kMaxRank)) {
        depth = std::max(depth, depths[place_below(arg, sizes.size())] + 1);
        size += sizes[place_below(arg, sizes.size())];
      }
      if (depth > kMaxExpressionDepth) refuse("it is more than {} nodes deep", kMaxExpressionDepth);
      if (size > kMaxExpressionSize) refuse("written out, it has more than {} nodes", kMaxExpressionSize);
      depths.push_back(depth);
      sizes.push_back(size);
    });
  }
}

Expr SpecNodes::one(const Value& object, const std::string& field) {
  return at(json_fields::field(object, field));
}

Exprs SpecNodes::list(const Value& object, const std::string& field) {
  Exprs all;
  for (const Value& place : json_fields::list_field(object, field, kMaxRank)) all.push_back(at(place));
  return all;
}

Axis SpecNodes::as_axis(const Expr& e) {
  if (e.op() != Op::Axis) refuse("'{}' is not an axis", printable(to_string(e)));
  return {e.name(), e.extent()};
}

double SpecNodes::as_real(const Value& value) {
  if (value == "inf" || value == "-inf") return value == "inf" ? kInfinity : -kInfinity;
  if (value == "nan" || value == "-nan") return std::nan("");
  json_fields::require(value.is_number(), "a real", value, "a number, \"inf\", \"-inf\" or \"nan\"");
  return value.get<double>();
}

Expr SpecNodes::at(const Value& place) {
  const size_t n = place_below(place, built_.size());
  if (built_[n].defined()) return built_[n];
  const Exprs args = list(nodes_[n], "args");
  return built_[n] = within(fmt::format("nodes[{}]", n), [&] { return build(nodes_[n], args); });
}

Expr SpecNodes::build(const Value& node, const Exprs& a) const {
  const auto text = [&](const char* field) { return json_fields::text_field(node, field); };
  const Op op = spec_words::meaning_of("op", printable(text("op")), spec_words::kOps);
  if (op != Op::Read && a.size() != arity_of(op))
    refuse("'{}' takes {} arguments, not {}", text("op"), arity_of(op), a.size());
  switch (op) {
    case Op::Const: return constant_of(node);
    case Op::Symbol: return declared("dimension or parameter", text("name"), symbols_);
    case Op::Axis: return Axis(text("name"), a[0]);
    case Op::Read: return declared("tensor", text("name"), tensors_)(a);
    case Op::Add: return a[0] + a[1];
    case Op::Sub: return a[0] - a[1];
    case Op::Mul: return a[0] * a[1];
    case Op::Div: return a[0] / a[1];
    case Op::Mod: return a[0] % a[1];
    case Op::Min: return min(a[0], a[1]);
    case Op::Max: return max(a[0], a[1]);
    case Op::Neg: return -a[0];
    case Op::Abs: return abs(a[0]);
    case Op::Exp: return exp(a[0]);
    case Op::Log: return log(a[0]);
    case Op::Tanh: return tanh(a[0]);
    case Op::Sqrt: return sqrt(a[0]);
    case Op::Sin: return sin(a[0]);
    case Op::Cos: return cos(a[0]);
    case Op::Log1p: return log1p(a[0]);
    case Op::Expm1: return expm1(a[0]);
    case Op::Softplus: return softplus(a[0]);
    case Op::Erf: return erf(a[0]);
    case Op::StopGradient: return stop_gradient(a[0]);
    case Op::Pow: return pow(a[0], a[1]);
    case Op::BitAnd: return a[0] & a[1];
    case Op::BitOr: return a[0] | a[1];
    case Op::BitXor: return a[0] ^ a[1];
    case Op::ShiftLeft: return a[0] << a[1];
    case Op::ShiftRight: return a[0] >> a[1];
    case Op::Hash: return of_one_type(op, Type::Int, a);
    case Op::Uniform: return of_one_type(op, Type::Real, a);
    case Op::Less: return a[0] < a[1];
    case Op::LessEqual: return a[0] <= a[1];
    case Op::Equal: return a[0] == a[1];
    case Op::NotEqual: return a[0] != a[1];
    case Op::And: return a[0] && a[1];
    case Op::Or: return a[0] || a[1];
    case Op::Not: return !a[0];
    case Op::Select: return select(a[0], a[1], a[2]);
    case Op::ToReal: return to_real(a[0]);
    case Op::ToInt: return to_int(a[0]);
    case Op::RoundTo:
      return round_to(node.contains("dtype_of") ? declared("input", text("dtype_of"), types_)
                                                : parse_dtype(printable(text("dtype"))),
                      a[0]);
    case Op::Sum: return sum(as_axis(a[0]), a[1], a[2]);
    case Op::MaxOver: return max_over(as_axis(a[0]), a[1], a[2]);
    case Op::Softmax: return softmax(as_axis(a[0]), a[1], a[2], a[3]);
    case Op::SoftmaxMax:
    case Op::SoftmaxSum:
      if (a[0].op() != Op::SoftmaxWeight) refuse("'{}' is not a softmax", printable(to_string(a[0])));
      return Expr::make(op, Type::Real, {a[0][0]});
    case Op::TopK: return top_k(as_axis(a[0]), a[1], a[3], a[2]);
    case Op::Ranked: return position_at(a[0], a[1]);
    case Op::Decay:
    case Op::SoftmaxWeight:
    case Op::Intrinsic:
    case Op::Load: break;
  }
  internal_error("a word for a node that the language does not write");
}

}  // namespace attnc
