#include "attnc/dsl/algorithm.h"

#include <algorithm>

#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

Expr param_value(std::string_view name, Type type, const Option& option) {
  constexpr int64_t kLimit = int64_t{1} << 53;
  if (type == Type::Int) return std::clamp(as_int(name, option), -kLimit, kLimit);
  return as_real(name, option);
}

Domain Domain::range(const Expr& low, const Expr& high) { return {Kind::Range, low, high}; }
Domain Domain::length(const Expr& most) { return {Kind::Length, 0, most}; }
Domain Domain::index(const Expr& extent) { return {Kind::Index, 0, extent - 1}; }
Domain Domain::offsets(const Expr& total) { return {Kind::Offsets, 0, total}; }
Domain Domain::slots(const Expr& extent) { return {Kind::Slots, -1, extent - 1}; }

Domain Domain::only(Exprs at, Expr used) const { return {kind, low, high, std::move(at), std::move(used)}; }

bool FuncDecl::is_total() const {
  for (size_t n = 0; n < indices.size(); ++n) {
    if (indices[n].op() != Op::Axis || !indices[n].extent().same(shape[n])) return false;
  }
  return free_axes(indices).size() == indices.size();
}

Expr FuncDecl::element() const {
  return Expr::make(Op::Read, value.defined() && value.type() == Type::Int ? Type::Int : Type::Real, indices,
                    name);
}

bool FuncDecl::reads(std::string_view other) const {
  return std::ranges::any_of(unite({value, initial}, indices), [&](const Expr& root) {
    return root.defined() && !reads_in(root, other).empty();
  });
}

const InputDecl* Algorithm::lead_input() const {
  const auto found = std::ranges::find_if(
      inputs, [](const InputDecl& input) { return is_float(input.dtype) || input.dtype == DType::I8; });
  return found != inputs.end() ? &*found : inputs.empty() ? nullptr : inputs.data();
}

DType Algorithm::real_type() const {
  const auto is_f64 = [](const FuncDecl* output) { return output->dtype == DType::F64; };
  return std::ranges::any_of(outputs(), is_f64) ? DType::F64 : DType::F32;
}

std::vector<const FuncDecl*> Algorithm::outputs() const {
  std::vector<const FuncDecl*> found;
  for (const FuncDecl& func : funcs) {
    if (func.placement == Placement::Output) found.push_back(&func);
  }
  return found;
}

const InputDecl* Algorithm::find_input(std::string_view wanted) const {
  const auto found = std::ranges::find(inputs, wanted, &InputDecl::name);
  return found == inputs.end() ? nullptr : &*found;
}

const FuncDecl* Algorithm::find_func(std::string_view wanted) const {
  const auto found = std::ranges::find(funcs, wanted, &FuncDecl::name);
  return found == funcs.end() ? nullptr : &*found;
}

const Domain* Algorithm::find_domain(std::string_view wanted) const {
  if (const InputDecl* input = find_input(wanted)) return &input->domain;
  const FuncDecl* func = find_func(wanted);
  return func != nullptr ? &func->domain : nullptr;
}

Algorithm Algorithm::map(const std::function<Expr(const Expr&)>& change) const {
  const auto one = [&](Expr& e) {
    if (e.defined()) e = change(e);
  };
  const auto all = [&](Exprs& list) { std::ranges::for_each(list, one); };
  Algorithm copy = *this;
  for (DimDecl& dim : copy.dims) one(dim.example);
  for (ParamDecl& param : copy.params) one(param.value);
  for (Requirement& requirement : copy.requirements) one(requirement.condition);
  for (InputDecl& input : copy.inputs) {
    all(input.shape);
    all(input.domain.axes);
    for (Expr* e : {&input.domain.low, &input.domain.high, &input.domain.where, &input.examples.low,
                    &input.examples.high})
      one(*e);
  }
  for (FuncDecl& func : copy.funcs) {
    all(func.shape);
    all(func.indices);
    one(func.value);
    one(func.initial);
    one(func.domain.low);
    one(func.domain.high);
  }
  return copy;
}

}  // namespace attnc
