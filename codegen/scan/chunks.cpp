#include "attnc/codegen/scan/chunks.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/ops.h"

namespace attnc::scan {
namespace {

DType operand_type_of(const Algorithm& algorithm) {
  const DType first = algorithm.inputs.empty() ? DType::F32 : algorithm.lead_input()->dtype;
  const bool is_narrow = (first == DType::F16 || first == DType::BF16) && algorithm.real_type() == DType::F32;
  return is_narrow ? first : algorithm.real_type();
}

}  // namespace

ChunkedForward::ChunkedForward(const Group& group, const LinearRule& rule, const Expr& length,
                               const Algorithm& algorithm, Names& names)
    : FormBuilder(group, algorithm, names),
      rule_(rule),
      scan_(func(group.scans[0])),
      length_(length),
      narrow_(operand_type_of(algorithm)),
      time_(scan_.indices[0]),
      outer_(subtract(state_axes(scan_), {rule.d, rule.e})),
      floor_(algorithm.real_type() == DType::F64 ? -64 : -32) {
  Exprs users = {scan_.value, scan_.initial};
  for (const Readout& readout : group.readouts) users.push_back(func(readout.name).value);
  chunk_ = unused_axis(names.fresh(scan_.name + "_chunk"), ceil_div(max(time_.extent(), 0), length), users);
  i_ = unused_axis("i", length, users);
  j_ = unused_axis("j", length, users);

  if (rule.log_decay.defined()) {
    // A floor keeps the differences of the totals finite, and their roundings small.
    log_decay_ = max(rule.log_decay, floor_);
    const Exprs axes = rule.decays_by_channel() ? Exprs{i_, rule.d} : Exprs{i_};
    const Expr each = keep("log_decay", axes, at_step(log_decay_, i_), algorithm.real_type());
    total_ = keep("total_decay", axes, sum_over_steps(each, j_ <= i_), algorithm.real_type());
    whole_decay_ = faded(substitute(total_, {{i_, length_ - 1}}));
    if (rule.decays_by_channel())
      whole_decay_ = keep("factor", {rule.d}, whole_decay_, algorithm.real_type());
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
  return define(for_each_chunk(hint, axes, value, dtype)).element();
}

Expr ChunkedForward::operand(const std::string& hint, const Expr& value, DType dtype) {
  const Expr key = simplify(value);
  if (operands_.contains(key)) return operands_.at(key);
  const Exprs members = subtract(key.free_axes(), unite(outer_, {chunk_, i_, rule_.d}));
  FuncDecl made = for_each_chunk(hint, unite(members, {i_, rule_.d}), value, dtype);
  made.placement = Placement::Operand;
  return operands_[key] = define(std::move(made)).element();
}

Expr ChunkedForward::times(const Expr& vector, const Expr& factor) {
  if (vector.depends_on(j_)) return swapped(times(swapped(vector), swapped(factor)));
  return factor.is(1) ? vector : operand("weighted", vector * factor, algorithm_.real_type());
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

std::vector<ChunkedForward::Level> ChunkedForward::levels_of(const Reader& reader) {
  const DType real = algorithm_.real_type();
  const auto total_at = [&](const Expr& step) { return substitute(total_, {{i_, min(step, length_ - 1)}}); };
  // f16 has no room for a factor above 1.
  const int64_t block = narrow_ == DType::F16 ? 1 : real == DType::F64 ? 16 : 4;
  const Expr first = i_ / block * block;
  std::vector<Level> levels = {{block > 1, first <= j_ && j_ < i_, 1.0, 1.0}};
  if (block > 1) {
    const Expr middle = (total_at(first) + total_at(first + block - 1)) * 0.5;
    // The first step of a block has no pair in it, and may look at the state before a reset.
    const Expr rise = min(total_to(reader) - middle, -floor_ * static_cast<double>(block) / 2);
    levels[0].late = operand("fade", exp(rise), real);
    levels[0].early = swapped(operand("fade", exp(middle - total_), real));
  }
  for (int64_t half = block; static_cast<double>(half) < range_of(length_).high; half *= 2) {
    const Expr start = i_ / (2 * half) * (2 * half);
    // One factor serves the writers of the first half and the readers of the second.
    const auto fade = [&](const Expr& total) {
      return decay_by((total - total_at(start + half - 1)) * select(i_ % (2 * half) < half, -1.0, 1.0));
    };
    levels.push_back({half < length_, start <= j_ && j_ < i_ / half * half, fade(total_to(reader)),
                      swapped(fade(total_))});
  }
  return levels;
}

/// The decay for an exponent at step i. One for each channel is kept, since several vectors take it.
Expr ChunkedForward::decay_by(const Expr& exponent) {
  return rule_.decays_by_channel() ? operand("fade", faded(exponent), algorithm_.real_type())
                                   : faded(exponent);
}

Expr ChunkedForward::decay_to(const Reader& reader) {
  return total_.defined() ? decay_by(total_to(reader)) : 1.0;
}

Expr ChunkedForward::decay_from() {
  return total_.defined() ? swapped(decay_by(substitute(total_, {{i_, length_ - 1}}) - total_)) : 1.0;
}

Expr ChunkedForward::dot(const Expr& over, const Expr& left, const Expr& right) {
  return summed({over}, simplify(left * right));
}

/// For vectors, that is a dot with a triangle of ones.
Expr ChunkedForward::sum_over_steps(const Expr& value, const Expr& counts) const {
  return value.depends_on(rule_.d) ? dot(j_, to_real(counts), swapped(value))
                                   : Expr::make(Op::Sum, Type::Real, {j_, swapped(value), counts});
}

/// A factor that is the same along d can wait outside the dot, or join its other operand.
Expr ChunkedForward::meeting_state(const Expr& vector, const Expr& factor, const Exprs& axes) {
  if (factor.depends_on(rule_.d)) {
    return contains(axes, j_) ? swapped(operand("decayed", swapped(vector * factor), narrow_))
                              : operand("decayed", vector * factor, narrow_);
  }
  return simplify(factor).is_const() ? simplify(factor * vector)
                                     : keep("factor", axes, factor, algorithm_.real_type()) * vector;
}

void ChunkedForward::add_writer(const Write& write) {
  const Expr key = swapped(operand("key", at_step(write.key, i_), narrow_));
  Exprs vector;
  Exprs scalars;
  for (const Expr& factor : flatten(write.value, Op::Mul))
    (factor.depends_on(rule_.e) || factor.is_const() ? vector : scalars).push_back(factor);
  Expr value = at_step(product_of(vector, Type::Real), j_);
  if (!scalars.empty())
    value = keep("share", {j_}, at_step(product_of(scalars, Type::Real), j_), algorithm_.real_type()) * value;
  writers_.push_back({key, meeting_state(key, decay_from(), {j_}), value});
}

Expr ChunkedForward::scores_of(const Reader& reader, const Writer& writer) {
  if (!rule_.decays_by_channel()) {
    return select(sees(reader),
                  reader.scale * summed({rule_.d}, reader.vector * writer.key * decay_between(reader)), 0.0);
  }
  Expr score = 0.0;
  // The first level's factors are right for a step and itself too.
  Expr itself = reader.probe.moment == Probe::Moment::After && i_ == j_;
  for (const Level& level : levels_of(reader)) {
    const Expr product = dot(rule_.d, times(reader.vector, level.late), times(writer.key, level.early));
    score = select((level.exists && level.holds) || std::exchange(itself, false), product, score);
  }
  return reader.scale * score;
}

void ChunkedForward::add_reader(const Probe& probe, const Exprs& members) {
  Reader reader{probe, members};
  const Exprs steps = unite(members, {i_});
  reader.scale = probe.scale.is_const()
                     ? probe.scale
                     : keep("scale", steps, at_step(probe.scale, i_), algorithm_.real_type());
  reader.vector = operand("probe", at_step(probe.vector, i_), narrow_);
  reader.decayed = meeting_state(reader.vector, decay_to(reader) * reader.scale, steps);
  const bool is_correction = readers_.size() == rule_.readouts.size();
  for (const Writer& writer : writers_) {
    const Expr score = scores_of(reader, writer);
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
  state.value = simplify(whole_decay_ * entering_);
  for (const Writer& writer : writers_) state.value = state.value + dot(j_, writer.value, writer.decayed);
  define(state);

  for (size_t n = 0; n < group_.readouts.size(); ++n)
    define_tokens(func(group_.readouts[n].name), i_, found_by(readers_[n], 0));
  FuncDecl last = func(group_.finals[0]);
  last.value = element_at(state, chunk_, chunk_.extent() - 1);
  define(std::move(last));
}

}  // namespace attnc::scan
