#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/chunks.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/ops.h"

namespace attnc::scan {
namespace {

/// In the terms of chunks.h, each reader has a gradient dP(i, e), which for the correction is that of B.
class ChunkedBackward : public ChunkedForward {
 public:
  ChunkedBackward(const Group& group, const LinearRule& rule, const Expr& length, const Algorithm& algorithm,
                  Names& names)
      : ChunkedForward(group, rule, length, algorithm, names) {
    state_ = keep("states", {rule.d, rule.e}, entering_, narrow_);
    for (const Writer& writer : writers_) {
      // Only a corrected value takes the scan to make again.
      is_backward_ = !rule.correction || !written_.empty();
      written_.push_back(keep("written", {j_, rule.e}, writer.value, narrow_));
    }
    is_backward_ = true;
    for (size_t n = 0; n < group.readouts.size(); ++n) {
      const Expr given = at_step(gradient_of(group.readouts[n].name), i_);
      found_.push_back(keep("grad_found", unite(readers_[n].members, {i_, rule.e}), given, narrow_));
    }
    take_state_back();
    take_vectors_back();
    if (log_decay_.defined()) take_decay_back();
  }

 private:
  Exprs tokens_by(const Exprs& axes) const {
    return in_token_order(unite(unite(outer_, {time_}), axes), scan_, algorithm_);
  }

  /// The reverse scan. It never reads the forward pass's states.
  void take_state_back() {
    const Expr& e = rule_.e;
    const Expr turn = unused_axis(names_.fresh(scan_.name + "_turn"), chunk_.extent(), {scan_.value, chunk_});
    const auto reversed = [&](const Expr& x) {
      return simplify(substitute(x, {{chunk_, chunk_.extent() - 1 - turn}}));
    };
    FuncDecl flow = new_scan(names_.fresh(gradient_name(scan_.name)), turn, unite(outer_, {rule_.d, e}),
                             gradient_of(group_.finals[0]), algorithm_);
    flow.schedule.chunk = scheduled_length();
    const Expr leaving = element_at(flow, turn, turn - 1);

    Exprs found = found_;
    const auto gradient_of_write = [&](size_t n) {
      Expr total = dot(rule_.d, leaving, writers_[n].decayed);
      for (size_t p = 0; p < found.size(); ++p)
        total = total + summed(readers_[p].members, dot(i_, found[p], readers_[p].scores[n]));
      return total;
    };
    if (rule_.correction) found.push_back(dot(j_, gradient_of_write(0), inverse_));
    Expr update = simplify(whole_decay_ * leaving);
    for (size_t p = 0; p < found.size(); ++p)
      update = update + summed(readers_[p].members, dot(i_, found[p], readers_[p].decayed));
    flow.value = reversed(update);
    define(flow);

    const auto define_reversed = [&](FuncDecl made) {
      for (Expr& index : made.indices) index = reversed(index);
      made.value = reversed(made.value);
      define(std::move(made));
    };
    const auto kept = [&](const std::string& hint, const Exprs& axes, const Expr& value) {
      const FuncDecl made = for_each_chunk(hint, axes, value, narrow_);
      define_reversed(made);
      return made.element();
    };
    leaving_ = kept("grad_states", {rule_.d, e}, leaving);
    if (rule_.correction) found_.push_back(kept("grad_found", {i_, e}, found.back()));
    for (size_t n = 0; n < writers_.size(); ++n) {
      FuncDecl gradient = gradient_for(scan_.name + "_value", tokens_by({e}), rule_.writes[n].value);
      if (!rule_.correction || n > 0) {
        define_reversed(defined_at(gradient, time_, chunk_ * length_ + j_, gradient_of_write(n)));
        continue;
      }
      gradient.placement = Placement::Auto;
      gradient.value = substitute(found_.back(), {{chunk_, time_ / length_}, {i_, time_ % length_}});
      define(std::move(gradient));
    }
    FuncDecl start = gradient_for(scan_.name + "_start", state_axes(scan_), scan_.initial);
    start.value = element_at(flow, turn, turn.extent() - 1);
    start_ = define(std::move(start)).element();
  }

  /// The gradients of the probes' vectors and of the keys.
  void take_vectors_back() {
    const auto& [d, e] = std::tie(rule_.d, rule_.e);
    Exprs keys;
    for (const Expr& written : written_) keys.push_back(decay_from() * dot(e, written, leaving_));
    for (size_t p = 0; p < readers_.size(); ++p) {
      const Reader& reader = readers_[p];
      Expr total = decay_to(reader) * dot(e, found_[p], state_);
      for (size_t n = 0; n < writers_.size(); ++n) {
        const auto [vector, key] = through_scores(reader, writers_[n], dot(e, found_[p], written_[n]));
        total = total + vector;
        keys[n] = keys[n] + key;
      }
      const FuncDecl gradient = gradient_for(scan_.name + "_reader", tokens_by(unite(reader.members, {d})),
                                             simplify(reader.probe.scale * reader.probe.vector));
      define_tokens(gradient, i_, total);
      add_pull(reader.probe.moment == Probe::Moment::Before, reader.members, reader.scale * reader.vector,
               gradient);
    }
    for (size_t n = 0; n < writers_.size(); ++n) {
      const FuncDecl gradient = gradient_for(scan_.name + "_writer", tokens_by({d}), rule_.writes[n].key);
      define_tokens(gradient, j_, keys[n]);
      add_pull(false, {}, -swapped(writers_[n].key), gradient);
    }
  }

  /// What a reader's vector and a writer's key get through their scores, whose gradient is `given`.
  std::pair<Expr, Expr> through_scores(const Reader& reader, const Writer& writer, const Expr& given) {
    const Exprs axes = unite(reader.members, {i_, j_});
    const auto to_key = [&](const Expr& scores, const Expr& vector) {
      return summed(reader.members, dot(i_, scores * reader.scale, vector));
    };
    if (!rule_.decays_by_channel()) {
      const Expr scores =
          keep("grad_scores", axes, select(sees(reader), decay_between(reader) * given, 0.0), narrow_);
      return {dot(j_, scores, writer.key), to_key(scores, reader.vector)};
    }
    const Expr scores = keep("grad_scores", axes, given, narrow_);
    Expr vector = 0.0;
    Expr key = 0.0;
    if (reader.probe.moment == Probe::Moment::After) {
      // A step and itself give the decay two terms that must cancel, so no dot rounds them.
      const Expr itself = substitute(scores, {{j_, i_}});
      vector = itself * swapped(writer.key);
      key = swapped(summed(reader.members, itself * reader.scale * reader.vector));
    }
    for (const auto& [exists, holds, late, early] : levels_of(reader)) {
      const Expr own = select(holds, scores, 0.0);
      vector = plus(vector, select(exists, late * dot(j_, own, times(writer.key, early)), 0.0));
      key = plus(key, select(exists, early * to_key(own, times(reader.vector, late)), 0.0));
    }
    return {vector, key};
  }

  static Expr plus(const Expr& total, const Expr& term) {
    return simplify(total.is(0) ? term : total + term);
  }

  void add_pull(bool is_early, const Exprs& members, const Expr& vector, const FuncDecl& gradient) {
    const Exprs over = rule_.decays_by_channel() ? members : unite(members, {rule_.d});
    Expr& total = is_early ? early_pull_ : pull_;
    total = plus(total, summed(over, vector * at_step(gradient.element(), i_)));
  }

  /// The gradient of a step's log-decay is the product of the decayed state with its own gradient. From one
  /// step to the next, each key adds its product with its gradient to that, and each probe takes its own
  /// away.
  void take_decay_back() {
    const DType real = algorithm_.real_type();
    const Exprs channels = rule_.decays_by_channel() ? Exprs{rule_.d} : Exprs{};
    const Expr entering =
        select(chunk_ == 0, start_, simplify(substitute(leaving_, {{chunk_, max(chunk_ - 1, 0)}})));
    const Expr by_channel = keep("overlap", {rule_.d}, dot(rule_.e, state_, entering), real);
    Expr total = channels.empty() ? summed({rule_.d}, by_channel) : by_channel;
    for (const auto& [pull, counts] : {std::pair(pull_, j_ < i_), std::pair(early_pull_, j_ <= i_)}) {
      if (!pull.is(0))
        total = total - sum_over_steps(keep("pull", unite({i_}, channels), pull, real), counts);
    }
    define_tokens(gradient_for(scan_.name + "_decay", tokens_by(channels), log_decay_), i_, total);
  }

  /// Reads of the state that enters each chunk, of the gradient of the one that leaves it, and of that of the
  /// initial one.
  Expr state_;
  Expr leaving_;
  Expr start_;
  /// Z for each write, and dP for each reader.
  Exprs written_;
  Exprs found_;
  /// At step i, the sum of those products. Probes before the step's decay count a step early.
  Expr pull_ = 0.0;
  Expr early_pull_ = 0.0;
};

}  // namespace

Form chunks_with_gradients(const Group& group, const LinearRule& rule, const Expr& length,
                           const Algorithm& algorithm, Names& names) {
  return ChunkedBackward(group, rule, length, algorithm, names).finish();
}

}  // namespace attnc::scan
