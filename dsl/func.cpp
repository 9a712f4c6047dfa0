#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/spec.h"

namespace attnc {
namespace {

Exprs checked_indices(const std::string& tensor, size_t rank, const Exprs& indices) {
  if (indices.size() != rank)
    refuse("'{}' has {} axes, but is given {} indices", tensor, rank, indices.size());
  for (const Expr& index : indices) {
    if (index.type() != Type::Int)
      refuse("'{}' is indexed by '{}', which is not an integer", tensor, to_string(index));
  }
  return indices;
}

/// Indices and extents decide what is computed where, so they cannot wait for a func's stage.
void check_reads(const Algorithm& algorithm, const Expr& element, const Expr& value, bool is_update = false) {
  for (const Expr& root : unite({value}, element.operands())) {
    visit(root, [&](const Expr& e) {
      const bool is_new = e.op() == Op::Read && algorithm.find_input(e.name()) == nullptr &&
                          algorithm.find_func(e.name()) == nullptr;
      const bool is_earlier = is_new && is_update && e.name() == element.name() && e[0].same(element[0] - 1);
      if (is_new && !is_earlier) refuse("'{}' is read before it is defined", e.name());
      const auto is_computed = [&](const Expr& part) {
        return is_reduction(part.op()) ||
               (part.op() == Op::Read && algorithm.find_input(part.name()) == nullptr);
      };
      if (e.op() == Op::Axis && any_node(e.extent(), is_computed)) {
        refuse("the extent of '{}' may read inputs, but no funcs or reductions", e.name());
      }
      return true;
    });
  }
}

}  // namespace

Expr Input::operator()(Exprs indices) const {
  checked_indices(decl_.name, rank_, indices);
  indices.erase(indices.begin(), indices.end() - std::ssize(decl_.shape));
  for (size_t n = 0; n < indices.size(); ++n) {
    if (decl_.broadcast && decl_.shape[n].is(1)) indices[n] = 0;
  }
  const Type type = dtype() == DType::Bool ? Type::Bool : is_float(dtype()) ? Type::Real : Type::Int;
  return Expr::make(Op::Read, type, std::move(indices), decl_.name);
}

Axis ragged(const std::string& name, const Input& offsets, const Axis& run) {
  return {name, offsets(run + 1) - offsets(run), offsets(run)};
}

Func::Element::Element(const Func& func, Exprs indices)
    : Expr(make(Op::Read, Type::Real, std::move(indices), func.decl_->name)),
      algorithm_(func.algorithm_),
      decl_(func.decl_) {
  checked_indices(name(), decl_->shape.size(), operands());
}

void Func::Element::operator=(const Expr& value) const {  // NOLINT(misc-unconventional-assign-operator)
  if (algorithm_->find_func(name()) != nullptr) refuse("'{}' is defined twice", name());
  // An axis of extent 1 has nothing to sum, so it may stay free.
  ExprMap<Expr> single;
  for (const Expr& axis : subtract(value.free_axes(), this->free_axes())) {
    single[axis] = 0;
    if (axis.extent().is(1)) continue;
    refuse("the definition of '{}' uses the axis '{}', which neither indexes it nor is reduced", name(),
           axis.name());
  }
  const bool is_update = decl_->placement == Placement::Scan;
  check_reads(*algorithm_, *this, value, is_update);
  if (is_update) check_reads(*algorithm_, *this, decl_->initial);
  FuncDecl& func = algorithm_->funcs.emplace_back(*decl_);
  func.indices = operands();
  func.value = to_real(substitute(value, single));
}

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): this defines a func, and changes no handle
void Func::Element::operator=(const Element& value) const { *this = static_cast<const Expr&>(value); }

Func::Func(std::shared_ptr<Algorithm> algorithm, FuncDecl decl)
    : algorithm_(std::move(algorithm)), decl_(std::make_shared<FuncDecl>(std::move(decl))) {}

FuncDecl& Func::decl() const {
  const auto defined = std::ranges::find(algorithm_->funcs, decl_->name, &FuncDecl::name);
  return defined == algorithm_->funcs.end() ? *decl_ : *defined;
}

const Func& Func::pad(double value) const {
  decl().padding = value;
  return *this;
}

const Func& Func::schedule(const Schedule& choices) const {
  decl().schedule = choices.over(decl().schedule);
  return *this;
}

const Func& Func::overwrites(const std::string& input) const {
  if (decl().placement != Placement::Output)
    refuse("'{}' is not an output, so it cannot overwrite '{}'", decl().name, input);
  if (decl().in_place) refuse("'{}' updates '{}' already", decl().name, decl().overwrites);
  decl().overwrites = input;
  return *this;
}

const Func& Func::store() const { return place(Placement::Stored); }
const Func& Func::recompute() const { return place(Placement::Inlined); }

const Func& Func::place(Placement placement) const {
  if (decl().placement == Placement::Output) refuse("'{}' is an output, so it is always stored", decl().name);
  decl().placement = placement;
  return *this;
}

Expr Scan::at(const Expr& time, Exprs indices) const {
  checked_indices(func_.decl_->name, axes_.size(), indices);
  indices.insert(indices.begin(), time);
  return func_(std::move(indices));
}

void Scan::update(const Expr& value) const { func_(unite({time_}, axes_)) = value; }

const Scan& Scan::schedule(const Schedule& choices) const {
  func_.schedule(choices);
  return *this;
}

}  // namespace attnc
