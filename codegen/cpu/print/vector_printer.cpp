#include "attnc/codegen/cpu/print/vector_printer.h"

#include <fmt/ranges.h>
#include <algorithm>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cpu/passes/packed_reads.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::cpu {
namespace {

bool is_access(const Expr& e) { return e.op() == Op::Read || e.op() == Op::Load; }

bool steps_by_one(const Expr& access, const Expr& axis) {
  if (access.op() == Op::Load) return slope(access[0], axis) == 1 && !access[1].depends_on(axis);
  const Exprs& indices = access.operands();
  return slope(indices.back(), axis) == 1 && !contains(free_axes({indices.begin(), indices.end() - 1}), axis);
}

}  // namespace

Expr VectorPrinter::contiguous_axis(const Expr& access) const {
  if (varies(access) && is_contiguous(access)) return lanes_;
  for (const Expr& axis : access.free_axes()) {
    if (steps_by_one(access, axis)) return axis;
  }
  return {};
}

bool VectorPrinter::is_contiguous(const Expr& access) const {
  return is_access(access) && steps_by_one(access, lanes_);
}

std::string_view VectorPrinter::type_of(const Expr& access) const {
  return element_type(program_.find(access.name())->dtype, program_.algorithm.real_type());
}

std::string VectorPrinter::address(const Expr& access) {
  VectorPrinter scalar(program_, width_);
  if (access.op() == Op::Read) return "&" + scalar.print(access);
  return c_name(access.name()) +
         (access[0].is(0) ? "" : " + " + scalar.code(access[0]).within(notation(Op::Mul).precedence));
}

std::string VectorPrinter::remaining() {
  const Expr& count = lanes_.extent();
  if (count.is_const() && count.integer() % width_ == 0) return "";
  return ", " + VectorPrinter(program_, width_).print(count - lanes_);
}

std::string VectorPrinter::zero_padded(const Expr& read) {
  if (read.op() == Op::Mul) return vector(read);
  return fmt::format("load({}{})", address(read.op() == Op::ToReal ? read[0] : read), remaining());
}

std::optional<std::string> VectorPrinter::shrunk(const Expr& read) {
  if (read.op() != Op::Load || !read[1].is(true) || !is_contiguous(read) ||
      program_.find(read.name())->dtype != DType::F8)
    return std::nullopt;
  return fmt::format("load((const shrunk_fp8*)({}){})", address(read), remaining());
}

CPrinter::Code VectorPrinter::vector_load(const Expr& access) {
  if (access.op() == Op::Read) return {fmt::format("load({})", address(access))};
  const Code loaded{zero_padded(access)};
  return access[1].is(true) ? loaded : choose(code(access[1]), loaded, {"vreal{}"});
}

std::optional<CPrinter::Code> VectorPrinter::load_between(const Expr& access) {
  if (access.op() != Op::Load || access.type() != Type::Real || slope(access[0], lanes_) != 1)
    return std::nullopt;
  Expr first = 0;
  Expr end = lanes_.extent() - lanes_;
  for (const Expr& term : flatten(access[1], Op::And)) {
    if (!varies(term)) {
      end = select(term, end, 0);
      continue;
    }
    if (term.op() != Op::Less && term.op() != Op::LessEqual) return std::nullopt;
    // The term holds in lane n if margin + n * step is not negative.
    const Expr margin = term[1] - term[0] - (term.op() == Op::Less ? 1 : 0);
    const int64_t step = slope(margin, lanes_).value_or(0);
    if (std::abs(step) != 1) return std::nullopt;
    (step > 0 ? first : end) = step > 0 ? max(first, -margin) : min(end, margin + 1);
  }
  VectorPrinter scalar(program_, width_);
  return Code{fmt::format(
      "load_between({}, {})", c_name(access.name()),
      fmt::join({scalar.print(access[0]), scalar.print(simplify(first)), scalar.print(simplify(end))},
                ", "))};
}

CPrinter::Code VectorPrinter::lane_by_lane(const Expr& e) {
  constexpr double kShortLoad = 64;
  const bool is_short = is_access(e) && e.unshared_size() <= kShortLoad;
  VectorPrinter scalar(program_, width_);
  const Code gathered{fmt::format("{3}({0}, {1}, [&](i64 {0}) {{ return {2}; }})", c_name(lanes_.name()),
                                  scalar.print(lanes_.extent()), scalar.print(to_real(e)),
                                  is_short ? "gather" : "per_lane")};
  return e.type() == Type::Bool ? Code{gathered.text + " != 0", notation(Op::NotEqual).precedence} : gathered;
}

CPrinter::Code VectorPrinter::vector_code(const Expr& e) {
  if (varies(e)) return code(e);
  return call(e.type() == Type::Bool ? "splat_mask" : "splat", {e});
}

CPrinter::Code VectorPrinter::code(const Expr& e) {
  if (!varies(e) || is_shared(e)) return CPrinter::code(e);
  if (const std::optional<Code> parts = in_parts(e)) return *parts;
  if (is_access(e)) {
    if (e.type() == Type::Real && is_uniform(e, lanes_))
      return {fmt::format("splat({})", VectorPrinter(program_, width_).print(e))};
    if (!is_contiguous(e)) {
      const std::optional<Code> part = load_between(e);
      return part ? *part : lane_by_lane(e);
    }
    if (e.type() == Type::Real) return vector_load(e);
    return {vector_load(e).within(kAtom) + " != 0", notation(Op::NotEqual).precedence};
  }
  if (is_intrinsic(e, Intrinsic::NibblesAt)) return {fmt::format("nibbles_at({})", address(e[0]))};
  for (size_t n = 0; n < 2 && e.op() == Op::Mul; ++n) {
    if (is_intrinsic(e[n], Intrinsic::NibblesAt) && is_access(e[1 - n]) && is_uniform(e[1 - n], lanes_))
      return {fmt::format("nibbles_at({}, {})", address(e[n][0]),
                          VectorPrinter(program_, width_).print(e[1 - n]))};
  }
  if (e[0].type() == Type::Int) {
    if (e.op() == Op::ToReal && e[0].same(lanes_))
      return {fmt::format("positions({})", c_name(lanes_.name()))};
    return e.op() == Op::ToReal && e[0].op() == Op::Load && is_contiguous(e[0]) ? vector_load(e[0])
                                                                                : lane_by_lane(e);
  }
  const auto bracketed = [&](const Expr& mask) { return Code{vector_code(mask).within(kUnary)}; };
  const auto condition = [&](const Expr& mask) {
    return Code{code(mask).within(notation(Op::Equal).precedence)};
  };
  switch (e.op()) {
    case Op::And: return infix(e, bracketed(e[0]), bracketed(e[1]), "&");
    case Op::Or: return infix(e, bracketed(e[0]), bracketed(e[1]), "|");
    case Op::Not: return {"~" + vector_code(e[0]).within(kAtom), kUnary};
    case Op::Select: return choose(condition(e[0]), vector_code(e[1]), vector_code(e[2]));
    case Op::ToReal: return choose(condition(e[0]), {"splat(1)"}, {"vreal{}"});
    case Op::Min:
    case Op::Max:
      return {
          fmt::format("{}({}, {})", e.op() == Op::Min ? "lesser" : "greater", vector(e[0]), vector(e[1]))};
    default: return CPrinter::code(e);
  }
}

CPrinter::Code VectorPrinter::load(const Expr& e) {
  const Code value = from_element(fmt::format("{}[{}]", c_name(e.name()), print(e[0])),
                                  program_.find(e.name())->dtype, e.type());
  return e[1].is(true) ? value : choose(code(e[1]), value, code(Expr::constant(e.type(), 0)));
}

std::string_view VectorPrinter::value_type(const Expr& e) const {
  if (!varies(e)) return CPrinter::value_type(e);
  return e.type() == Type::Real ? "vreal" : "vmask";
}

/// The helpers work on vectors alone, so a scalar gets the same bits as a lane would.
CPrinter::Code VectorPrinter::function(const Expr& e) {
  if (is_intrinsic(e, Intrinsic::PairAt)) return {fmt::format("pair_at({})", address(e[0]))};
  std::string name = e.op() == Op::Abs ? "magnitude" : std::string(notation(e.op()).text) + e.name();
  if (e.op() == Op::RoundTo) {
    const auto dtype = static_cast<DType>(e.integer());
    if (dtype == DType::F64) return code(e[0]);
    name += size_of(dtype) == 1 ? fmt::format("_{}", to_string(dtype))
                                : fmt::format("<{}>", element_type(dtype, program_.algorithm.real_type()));
  }
  std::string arguments;
  for (const Expr& operand : e.operands()) arguments += (arguments.empty() ? "" : ", ") + vector(operand);
  return {fmt::format("{}({}){}", name, arguments, varies(e) ? "" : "[0]")};
}

void VectorPrinter::store(const Expr& target, const std::string& value, Writer& out) {
  if (target.op() == Op::Read) return out.line("store({}, {});", address(target), value);
  VectorPrinter scalar(program_, width_);
  if (is_contiguous(target)) {
    const std::string guard = target[1].is(true) ? "" : fmt::format("if ({}) ", scalar.print(target[1]));
    return out.line("{}store({}, {}{});", guard, address(target), value, remaining());
  }
  const std::string place = target[1].is(true)
                                ? address(target)
                                : choose(scalar.code(target[1]), {address(target)}, {"nullptr"}).text;
  out.line("scatter<{0}>({1}, {2}, {3}, [&](i64 {1}) {{ return {4}; }});", type_of(target),
           c_name(lanes_.name()), scalar.print(lanes_.extent()), value, place);
}

}  // namespace attnc::cpu
