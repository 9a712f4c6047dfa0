#include "attnc/codegen/cuda/print/thread_printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/emit/parts.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

std::string ThreadPrinter::tile(const Expr& access) {
  const bool has_buffers = kernel_.tile_of(access).buffers > 1;
  return c_name(access.name()) + (has_buffers ? "[" + print(access[0]) + "]" : "");
}

std::string ThreadPrinter::place(const Expr& access) {
  if (access.op() == Op::Load) {
    used_.insert(access.name());
    return fmt::format("{}[{}]", c_name(access.name()), print(access[0]));
  }
  if (!kernel_.is_shared(access)) return print(access);
  // In a vector that the rows read from different places, the compiler would not see that a thread's elements
  // lie at constant distances.
  if (const Expr& index = access.operands().back();
      kernel_.tile_of(access).axes().size() == 1 && index.free_axes().size() == 2) {
    for (const Expr& axis : index.free_axes()) {
      const Expr along = simplify(axis * slope(index, axis).value_or(0));
      if (slope(index, axis) > 0)
        return fmt::format("(&{}(0, {}))[{}]", tile(access), print(simplify(index - along)), print(along));
    }
  }
  return fmt::format("{}({}, {})", tile(access), print(kernel_.shared_row(access)),
                     print(access.operands().back()));
}

std::string ThreadPrinter::element(const Expr& load) {
  if (load[1].is(true)) return place(load);
  return fmt::format("{}({}, &{})", program_.find(load.name())->may_alias ? "load_written_if" : "load_if",
                     print(load[1]), place(load));
}

std::string ThreadPrinter::store(const Expr& target, const std::string& value) {
  if (target.op() == Op::Load && !target[1].is(true))
    return fmt::format("store_if({}, &{}, {});", print(target[1]), place(target), value);
  return fmt::format("{} = {};", place(target), value);
}

std::string ThreadPrinter::stored(const Expr& target, const Expr& value) {
  const DType real = program_.algorithm.real_type();
  const DType dtype = target.op() == Op::Load     ? program_.find(target.name())->dtype
                      : kernel_.is_shared(target) ? kernel_.tile_of(target).dtype
                                                  : real;
  if (size_of(dtype) == 1) return fmt::format("to_{}({})", element_type(dtype, real), print(value));
  return dtype == real || (dtype == DType::I64 && value.type() == Type::Int)
             ? print(value)
             : fmt::format("{}({})", element_type(dtype, real), print(value));
}

CPrinter::Code ThreadPrinter::code(const Expr& e) {
  if (e.op() == Op::Symbol || e.op() == Op::Axis) used_.insert(e.name());
  if (kernel_.is_shared(e)) return from_element(place(e), kernel_.tile_of(e).dtype, e.type());
  if (e.type() == Type::Bool && e.operands().size() == 2 && e[1].op() == Op::ToReal &&
      e[1][0].type() == Type::Int) {
    return infix(e, code(e[0]), call("position", e[1].operands()));
  }
  if ((e.op() == Op::And || e.op() == Op::Or) && !e.free_axes().empty() && !is_shared(e) && !is_unwieldy(e))
    return call(e.op() == Op::And ? "both" : "either", e.operands());
  return CPrinter::code(e);
}

CPrinter::Code ThreadPrinter::load(const Expr& e) {
  return from_element(element(e), program_.find(e.name())->dtype, e.type());
}

CPrinter::Code ThreadPrinter::function(const Expr& e) {
  if (const Expr bound = bound_by(e); bound.defined()) {
    std::string arguments;
    for (size_t n = 1; n + 1 < e.operands().size(); ++n) arguments += print(e[n]) + ", ";
    return {fmt::format("{}({}[&](i64 {}) {{ return {}; }})", e.name(), arguments, print(bound),
                        print(e.operands().back()))};
  }
  if (e.op() == Op::Abs) return call("magnitude", e.operands());
  if (e.op() != Op::RoundTo) return call(std::string(notation(e.op()).text) + e.name(), e.operands());
  switch (const auto dtype = static_cast<DType>(e.integer())) {
    case DType::F64: return code(e[0]);
    case DType::F32: return {fmt::format("real(float({}))", print(e[0]))};
    case DType::F8:
    case DType::E5M2: return call(fmt::format("round_to_{}", to_string(dtype)), e.operands());
    default: return {fmt::format("widen({}({}))", to_string(dtype), print(e[0]))};
  }
}

std::string ThreadPrinter::declare(const Parameter& parameter) const {
  const Buffer* buffer = program_.find(parameter.name);
  switch (parameter.kind) {
    case Parameter::Kind::Address:
      return fmt::format("{}{}* {}{}", buffer->role == Buffer::Role::Input ? "const " : "",
                         element_type(buffer->dtype, program_.algorithm.real_type()),
                         buffer->may_alias ? "" : "__restrict__ ", c_name(buffer->name));
    case Parameter::Kind::Stride: return "i64 " + c_name(buffer->stride_names[parameter.axis]);
    case Parameter::Kind::Integer: return "i64 " + c_name(parameter.name);
    case Parameter::Kind::Real: return "real " + c_name(parameter.name);
    case Parameter::Kind::TensorMap: return "const __grid_constant__ TensorMap " + c_name(parameter.name);
    case Parameter::Kind::Status: break;
  }
  return "int* status";
}

Launch ThreadPrinter::wrap(Writer& out, const std::string& name, const std::string& body,
                           std::vector<Parameter> extra) {
  using enum Parameter::Kind;
  Launch launch{.name = name,
                .blocks = kernel_.blocks,
                .threads = static_cast<int>(kernel_.threads() +
                                            (kernel_.strategy.has_roles ? kWarpgroupWarps * kWarpLanes : 0)),
                .parameters = std::move(extra),
                .tensor_maps = kernel_.tensor_maps,
                .slabs = kernel_.slabs};
  const auto offer = [&](const std::string& symbol, Parameter parameter) {
    if (used_.contains(symbol)) launch.parameters.push_back(std::move(parameter));
  };
  for (const auto& map : kernel_.tensor_maps) offer(map.name, {TensorMap, map.name});
  for (const Buffer& buffer : program_.buffers) {
    offer(buffer.name, {Address, buffer.name});
    for (size_t axis = 0; axis < buffer.stride_names.size(); ++axis)
      offer(buffer.stride_names[axis], {Stride, buffer.name, axis});
  }
  for (const DimDecl& dim : program_.algorithm.dims) offer(dim.name, {Integer, dim.name});
  for (const ParamDecl& param : program_.algorithm.params)
    offer(param.name, {param.type == Type::Int ? Integer : Real, param.name});
  for (const Expr& scalar : {program_.splits, program_.slab}) {
    if (scalar.defined()) offer(scalar.name(), {Integer, scalar.name()});
  }

  std::vector<std::string> declarations;
  for (const Parameter& parameter : launch.parameters) declarations.push_back(declare(parameter));
  out.gap();
  out.line("extern \"C\" __global__ void __launch_bounds__({}{})", launch.threads,
           kernel_.least_blocks > 0 ? fmt::format(", {}", kernel_.least_blocks) : "");
  out.open("{}({})", name, fmt::join(declarations, ", "));
  if (has_used(kernel_.thread) || has_used(kernel_.rows.origin) || has_used(kernel_.columns.origin))
    out.line("const int {} = threadIdx.x % {};  // The remainder tells the optimiser its range.",
             print(kernel_.thread), kernel_.threads());
  if (has_used(kernel_.block)) out.line("const int {} = blockIdx.x;", print(kernel_.block));
  out.verbatim(body);
  out.close();
  return launch;
}

}  // namespace attnc::cuda
