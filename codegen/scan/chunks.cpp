#include "attnc/codegen/scan/chunks.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/ops.h"

namespace attnc::scan {
namespace {

DType operand_type_of(const Algorithm& algorithm) {
  const DType first = algorithm.inputs.empty() ? DType::F32 : algorithm.inputs[0].dtype;
  const bool is_narrow = (first == DType::F16 || first == DType::BF16) && algorithm.real_type() == DType::F32;
  return is_narrow ? first : algorithm.real_type();
}

}  // namespace

ChunkedForward::ChunkedForward(const Group& group, const LinearRule& rule, const Expr& length, bool is_local,
                               const Algorithm& algorithm, Names& names)
    : FormBuilder(group, algorithm, names),
      rule_(rule),
      scan_(func(group.scans[0])),
      length_(length),
      narrow_(operand_type_of(algorithm)),
      time_(scan_.indices[0]),
      outer_(subtract(state_axes(scan_), {rule.d, rule.e})),
      is_local_(is_local),
      floor_(algorithm.real_type() == DType::F64 ? -64 : -32) {
  Exprs users = {scan_.value, scan_.initial};
  for (const Readout& readout : group.readouts) users.push_back(func(readout.name).value);
  chunk_ = unused_axis("chunk", ceil_div(max(time_.extent(), 0), length), users);
  i_ = unused_axis("i", length, users);
  j_ = unused_axis("j", length, users);

  if (rule.log_decay.defined()) {
    // A floor keeps the differences of the totals finite, and their roundings small.
    log_decay_ = max(rule.log_decay, floor_);
    const Exprs axes = rule.decays_by_channel() ? Exprs{i_, rule.d} : Exprs{i_};
    const Expr each = keep("log_decay", axes, at_step(log_decay_, i_), algorithm.real_type());
    total_ = keep("total_decay", axes, Expr::make(Op::Sum, Type::Real, {j_, swapped(each), j_ <= i_}),
                  algorithm.real_type());
  }
  for (const Write& write : rule.writes) add_writer(write);
  for (size_t n = 0; n < rule.readouts.size(); ++n)
    add_reader(rule.readouts[n], subtract(group.readouts[n].axes, scan_.indices));
  if (rule.correction) add_reader(*rule.correction, {});
  define_scan();
}

Expr ChunkedForward::at_step(const Expr& x, const Expr& step) const {
  const Expr token = chunk_ * length_ + step;
  Exprs factors = flatten(x, Op::Mul);
  // A read past the end of its tensor is zero already.
  const auto ends_with_time = [&](const Expr& factor) {
    const InputDecl* input = factor.op() == Op::Read ? algorithm_.find_input(factor.name()) : nullptr;
    for (size_t n = 0; input != nullptr && n < input->shape.size(); ++n) {
      if (factor[n].same(time_) && input->shape[n].same(time_.extent())) return true;
    }
    return false;
  };
  const Expr moved = substitute(x, {{time_, token}});
  return simplify(std::ranges::all_of(factors, ends_with_time) ? moved
                                                               : select(token < time_.extent(), moved, 0.0));
}

void ChunkedForward::define_tokens(const FuncDecl& tokens, const Expr& step, const Expr& value) {
  define(defined_at(tokens, time_, chunk_ * length_ + step, simplify(value)));
}

FuncDecl ChunkedForward::for_each_chunk(const std::string& hint, const Exprs& axes, const Expr& value,
                                        DType dtype) const {
  FuncDecl made =
      per_chunk(names_.fresh(scan_.name + "_" + hint), outer_, chunk_, axes, time_, length_, algorithm_);
  made.value = simplify(value);
  made.dtype = dtype;
  return made;
}

Expr ChunkedForward::keep(const std::string& hint, const Exprs& axes, const Expr& value, DType dtype) {
  FuncDecl made = for_each_chunk(hint, axes, value, dtype);
  if (is_local_) made.placement = Placement::Local;
  return define(std::move(made)).element();
}

Expr ChunkedForward::faded(const Expr& exponent) const {
  // Exact zeros cost nothing, where numbers below the normal range are slow.
  return select(exponent < floor_ + 2, 0.0, exp(exponent));
}

Expr ChunkedForward::total_to(const Reader& reader) const {
  return reader.probe.moment == Probe::Moment::Before
             ? select(i_ == 0, 0.0, substitute(total_, {{i_, max(i_ - 1, 0)}}))
             : total_;
}

Expr ChunkedForward::sees(const Reader& reader) const {
  return reader.probe.moment == Probe::Moment::After ? j_ <= i_ : j_ < i_;
}

Expr ChunkedForward::decay_between(const Reader& reader) const {
  return total_.defined() ? faded(total_to(reader) - swapped(total_)) : 1.0;
}

Expr ChunkedForward::decay_to(const Reader& reader) const {
  return total_.defined() ? faded(total_to(reader)) : 1.0;
}

Expr ChunkedForward::decay_from() const {
  return total_.defined() ? faded(substitute(total_, {{i_, length_ - 1}}) - swapped(total_)) : 1.0;
}

Expr ChunkedForward::whole_decay() const {
  return total_.defined() ? faded(substitute(total_, {{i_, length_ - 1}})) : 1.0;
}

Expr ChunkedForward::dot(const Expr& over, const Expr& left, const Expr& right) {
  return summed({over}, simplify(left * right));
}

/// A backward pass computes these again, since they are as large as the inputs and cost little.
Expr ChunkedForward::staged(const std::string& hint, const Exprs& members, const Expr& vector) {
  const Expr value = at_step(vector, i_);
  if (members.empty() && staged_.contains(value)) return staged_.at(value);
  FuncDecl made = for_each_chunk(hint, unite(members, {i_, rule_.d}), value, narrow_);
  made.placement = is_local_ ? Placement::Local : Placement::Operand;
  const Expr kept = define(std::move(made)).element();
  return members.empty() ? staged_[value] = kept : kept;
}

/// A factor that is the same along d can wait outside the dot, or join its other operand.
Expr ChunkedForward::meeting_state(const Expr& vector, const Expr& factor, const Exprs& axes) {
  if (factor.depends_on(rule_.d)) return keep("decayed", unite(axes, {rule_.d}), vector * factor, narrow_);
  return simplify(factor).is_const() ? simplify(factor * vector)
                                     : keep("factor", axes, factor, algorithm_.real_type()) * vector;
}

void ChunkedForward::add_writer(const Write& write) {
  const Expr key = swapped(staged("key", {}, write.key));
  Exprs vector;
  Exprs scalars;
  for (const Expr& factor : flatten(write.value, Op::Mul))
    (factor.depends_on(rule_.e) || factor.is_const() ? vector : scalars).push_back(factor);
  Expr value = at_step(product_of(vector, Type::Real), j_);
  if (!scalars.empty())
    value = keep("share", {j_}, at_step(product_of(scalars, Type::Real), j_), algorithm_.real_type()) * value;
  writers_.push_back({key, meeting_state(key, decay_from(), {j_}), value});
}

void ChunkedForward::add_reader(const Probe& probe, const Exprs& members) {
  Reader reader{probe, members};
  const Exprs steps = unite(members, {i_});
  reader.scale = probe.scale.is_const()
                     ? probe.scale
                     : keep("scale", steps, at_step(probe.scale, i_), algorithm_.real_type());
  reader.vector = staged("probe", members, probe.vector);
  reader.decayed = meeting_state(reader.vector, decay_to(reader) * reader.scale, steps);
  const bool is_correction = readers_.size() == rule_.readouts.size();
  for (const Writer& writer : writers_) {
    const Expr score =
        select(sees(reader),
               reader.scale * summed({rule_.d}, reader.vector * writer.key * decay_between(reader)), 0.0);
    const bool is_solved = is_correction && reader.scores.empty();
    // The inversion takes a column at a time.
    reader.scores.push_back(is_solved ? keep("overlap", {j_, i_}, score, algorithm_.real_type())
                                      : keep("scores", unite(steps, {j_}), score, narrow_));
  }
  readers_.push_back(std::move(reader));
}

/// Forward substitution, as a scan over the columns of `lower`. A series of powers would take fewer steps,
/// but with near-equal keys its terms are huge, and cancel.
Expr ChunkedForward::inverted(const Expr& lower) {
  const Expr pivot = unused_axis("pivot", length_ - 1, {lower});
  FuncDecl rows = new_scan(names_.fresh(scan_.name + "_solved"), pivot, unite(outer_, {chunk_, j_, i_}),
                           to_real(j_ == i_), algorithm_);
  const Expr before = element_at(rows, pivot, pivot - 1);
  rows.value = before + substitute(lower, {{i_, j_}, {j_, pivot}}) * substitute(before, {{j_, pivot}});
  return keep("inverse", {j_, i_}, element_at(define(rows), pivot, length_ - 2), narrow_);
}

/// What a reader finds at step i, from the state and from the writes that start at `first_write`.
Expr ChunkedForward::found_by(const Reader& reader, size_t first_write) const {
  Expr total = dot(rule_.d, entering_, reader.decayed);
  for (size_t n = first_write; n < writers_.size(); ++n)
    total = total + dot(j_, writers_[n].value, reader.scores[n]);
  return total;
}

void ChunkedForward::define_scan() {
  FuncDecl state = new_scan(scan_.name, chunk_, unite(outer_, {rule_.d, rule_.e}), scan_.initial, algorithm_);
  state.schedule = scan_.schedule;
  state.schedule.chunk = scheduled_length();
  entering_ = element_at(state, chunk_, chunk_ - 1);
  if (rule_.correction) {
    inverse_ = inverted(readers_.back().scores[0]);
    Expr& value = writers_[0].value;
    const Expr found = found_by(readers_.back(), 1);
    value = dot(i_, rule_.writes[0].value.is(0) ? found : swapped(value) + found, inverse_);
  }
  state.value = simplify(whole_decay() * entering_);
  for (const Writer& writer : writers_) state.value = state.value + dot(j_, writer.value, writer.decayed);
  define(state);

  for (size_t n = 0; n < group_.readouts.size(); ++n)
    define_tokens(func(group_.readouts[n].name), i_, found_by(readers_[n], 0));
  FuncDecl last = func(group_.finals[0]);
  last.value = element_at(state, chunk_, chunk_.extent() - 1);
  define(std::move(last));
}

}  // namespace attnc::scan
