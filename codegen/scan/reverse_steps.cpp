#include "attnc/codegen/scan/reverse_steps.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/codegen/scan/step_adjoint.h"
#include "attnc/codegen/schedule/scans.h"
#include "attnc/dsl/ops.h"

namespace attnc::scan {
namespace {

/// The steps between two checkpoints.
constexpr int64_t kSegment = 16;

class ReversedSteps : public FormBuilder {
 public:
  ReversedSteps(const Group& group, const Algorithm& algorithm, Names& names)
      : FormBuilder(group, algorithm, names), time_(func(group.scans[0]).indices[0]) {
    for (const std::string& name : group.scans) {
      FuncDecl scan = func(name);
      scan.schedule.chunk.reset();
      users_.push_back(define(std::move(scan)).value);
    }
    for (const Readout& readout : group.readouts) users_.push_back(define(func(readout.name)).value);
    for (const std::string& name : group.finals) define(func(name));
    choose_rows();
    segment_ = unused_axis("segment", ceil_div(max(time_.extent(), 0), kSegment), users_);
    turn_ = unused_axis("turn", (segment_.extent() + 1) * kSegment, users_);
    step_ = simplify(turn_.extent() - 1 - turn_);
    slot_ = select(turn_ / kSegment % 2 == 0, turn_ % kSegment, kSegment - 1 - turn_ % kSegment);

    Exprs given;
    for (const std::string& name : group.scans) {
      const FuncDecl& flow = flows_[name] =
          new_scan(names.fresh(gradient_name(name)), time_, state_axes(func(name)), 0.0, algorithm);
      given.push_back(flow.element());
    }
    for (const Readout& readout : group.readouts) given.push_back(gradient_of(readout.name));
    const StepAdjoint adjoint = adjoint_of_step(group, given, apart_, algorithm);
    if (rows_.defined() && std::ranges::any_of(adjoint.operands, [&](const auto& operand) {
          return !operand.first.depends_on(rows_);
        }))
      split_rows();

    for (const std::string& name : group.scans) replay(func(name));
    for (size_t n = 0; n < group.scans.size(); ++n) take_state_back(n, adjoint.states[n]);
    for (const auto& [value, gradient] : adjoint.operands) take_operand_back(value, gradient);
  }

 private:
  bool is_short(const Expr& axis) const { return attnc::is_short(axis, algorithm_); }

  void choose_rows() {
    apart_ = state_axes(func(group_.scans[0]));
    for (const std::string& name : group_.scans) {
      for (const Expr& root : users_) apart_ = intersect(apart_, independent_in(root, func(name).element()));
    }
    rows_ = best_rows(subtract(apart_, time_.free_axes()), users_[0], func(group_.scans[0]).element(),
                      [&](const Expr& axis) { return is_short(axis); });
    if (!rows_.defined()) return;
    apart_.erase(
        std::remove_if(std::ranges::find_if(apart_, [&](const Expr& axis) { return axis.same(rows_); }) + 1,
                       apart_.end(),
                       [&](const Expr& axis) { return is_short(axis) && !time_.depends_on(axis); }),
        apart_.end());
    row_axes_ = {rows_};
    row_ = rows_;
  }

  /// An operand that the rows share gets a sum from each tile of them. A tile has as many rows as leave its
  /// ring in a CPU's second cache, or in a GPU's shared memory.
  void split_rows() {
    Expr held = 0;
    for (const std::string& name : group_.scans) {
      Expr size = 1;
      for (const Expr& axis : subtract(state_axes(func(name)), apart_)) size = size * axis.extent();
      held = held + size * (algorithm_.real_type() == DType::F64 ? 2 : 1);
    }
    Expr count = select(held <= 32, 64, select(held <= 64, 32, select(held <= 128, 16, 8)));
    if (is_short(rows_)) count = clamp(rows_.extent(), 1, count);
    row_axes_ = {unused_axis(rows_.name() + "_tile", ceil_div(rows_.extent(), count), users_),
                 unused_axis(rows_.name() + "_row", count, users_)};
    row_ = simplify(row_axes_[0] * row_axes_[1].extent() + row_axes_[1]);
  }

  /// The indices of a state in the backward pass, whose rows come last.
  Exprs rows_last(const Exprs& indices) const {
    Exprs others = indices;
    std::erase_if(others, [&](const Expr& index) { return index.same(rows_); });
    others.insert(others.end(), row_axes_.begin(), row_axes_.end());
    return others;
  }

  Expr in_rows(const Expr& e) const { return rows_.defined() ? simplify(substitute(e, {{rows_, row_}})) : e; }

  /// A read of a backward scan, at the element of a forward one that `read` names.
  Expr read_like(const std::string& name, Exprs leading, const Expr& read) const {
    for (const Expr& index : rows_last({read.operands().begin() + 1, read.operands().end()}))
      leading.push_back(index);
    return Expr::make(Op::Read, Type::Real, std::move(leading), name);
  }

  void replay(const FuncDecl& scan) {
    const Exprs axes = state_axes(scan);
    const Exprs outer = intersect(axes, time_.free_axes());
    const Exprs inner = subtract(axes, unite(outer, {rows_}));
    FuncDecl checkpoint =
        per_chunk(names_.fresh(scan.name + "_checkpoints"), outer, segment_,
                  rows_.defined() ? unite(inner, {rows_}) : inner, time_, kSegment, algorithm_);
    const Expr segment = segment_.extent() - 1 - turn_ / kSegment;
    const Expr saved = element_at(checkpoint, segment_, segment);
    for (Expr& index : checkpoint.indices) {
      if (index.depends_on(segment_))
        index =
            select(time_ % kSegment == 0, simplify(substitute(index, {{segment_, time_ / kSegment}})), -1);
    }
    checkpoint.value = element_at(scan, time_, time_ - 1);
    checkpoint.is_padded = is_ragged(time_);
    is_backward_ = false;
    define(std::move(checkpoint));
    is_backward_ = true;

    FuncDecl again = new_scan(names_.fresh(scan.name + "_again"), turn_, rows_last(axes), 0.0, algorithm_);
    replays_[scan.name] = again.name;
    const Expr update = rewrite(scan.value, {}, [&](const Expr& e) -> Expr {
      if (e.op() != Op::Read || !group_.has_scan(e.name())) return {};
      return read_like(replays_.at(e.name()), {e[0].same(time_) ? turn_ : turn_ - 1}, e);
    });
    const Expr step = segment * kSegment + turn_ % kSegment - 1;
    again.value =
        simplify(in_rows(select(turn_ % kSegment == 0, saved, substitute(update, {{time_, step}}))));
    define(again);

    const Expr slot = unused_axis("slot", kSegment, users_);
    FuncDecl ring =
        new_scan(names_.fresh(scan.name + "_ring"), turn_, unite({slot}, rows_last(axes)), 0.0, algorithm_);
    ring.value = select(slot == slot_, again.element(), element_at(ring, turn_, turn_ - 1));
    rings_[scan.name] = define(std::move(ring)).name;
  }

  /// An expression of a step, as the backward pass computes it.
  Expr at_turn(const Expr& root) const {
    return simplify(in_rows(substitute(from_rings(root), {{time_, step_}})));
  }

  Expr from_rings(const Expr& root) const {
    return rewrite(root, {}, [&](const Expr& e) -> Expr {
      if (e.op() != Op::Read) return {};
      if (std::ranges::any_of(flows_, [&](const auto& flow) { return flow.second.name == e.name(); }))
        return read_like(e.name(), {turn_ - 1}, e);
      if (!group_.has_scan(e.name())) return {};
      if (!e[0].same(time_)) return read_like(rings_.at(e.name()), {turn_ - 1, slot_}, e);
      const FuncDecl& scan = func(e.name());
      ExprMap<Expr> moved;
      Expr inside = true;
      for (size_t n = 1; n < scan.indices.size(); ++n) {
        if (e[n].same(scan.indices[n])) continue;
        moved[scan.indices[n]] = e[n];
        inside = inside && 0 <= e[n] && e[n] < scan.shape[n];
      }
      return select(inside, substitute(from_rings(scan.value), moved), 0.0);
    });
  }

  /// A backward scan that takes `value` at the turns that stand for a step.
  FuncDecl carry(FuncDecl scan, const Expr& value) {
    scan.value = simplify(select(step_ < time_.extent(), value, element_at(scan, turn_, turn_ - 1)));
    return define(std::move(scan));
  }

  void define_in_rows(FuncDecl made) {
    for (Expr& index : made.indices) index = in_rows(index);
    define(std::move(made));
  }

  void take_state_back(size_t n, const Expr& gradient) {
    const FuncDecl& scan = func(group_.scans[n]);
    const FuncDecl flow = carry(new_scan(flows_.at(scan.name).name, turn_, rows_last(state_axes(scan)),
                                         in_rows(gradient_of(group_.finals[n])), algorithm_),
                                at_turn(gradient));
    FuncDecl start = gradient_for(scan.name + "_start", state_axes(scan), scan.initial);
    start.value = element_at(flow, turn_, turn_.extent() - 1);
    define_in_rows(std::move(start));
  }

  void take_operand_back(const Expr& value, const Expr& gradient) {
    const FuncDecl& scan = func(group_.scans[0]);
    const Exprs own = in_token_order(value.free_axes(), scan, algorithm_);
    FuncDecl whole = gradient_for(scan.name + "_operand", own, value);
    Exprs shared = subtract(apart_, own);
    Expr total = at_turn(gradient);
    if (!contains(own, time_)) {
      FuncDecl sum = new_scan(names_.fresh(whole.name + "_so_far"), turn_, rows_last(unite(apart_, own)), 0.0,
                              algorithm_);
      total = element_at(carry(sum, element_at(sum, turn_, turn_ - 1) + total), turn_, turn_.extent() - 1);
    }
    if (contains(shared, rows_)) {
      total = summed({row_axes_[1]}, simplify(select(row_ < rows_.extent(), total, 0.0)));
      shared = unite(subtract(shared, {rows_}), {row_axes_[0]});
    }
    FuncDecl part =
        shared.empty() ? whole
                       : laid_out(names_.fresh(whole.name + "_parts"), unite(shared, own), total, algorithm_);
    whole.value = summed(shared, part.element());
    define_in_rows(defined_at(std::move(part), time_, step_, total));
    if (!shared.empty()) define(std::move(whole));
  }

  Expr time_;
  /// The updates and the readouts.
  Exprs users_;
  /// The axes of the states that tasks share out, and the one of them that a task takes a tile of.
  Exprs apart_;
  Expr rows_;
  /// What stands for that axis in the backward pass: itself, or a tile and a row in it. Then its position.
  Exprs row_axes_;
  Expr row_;
  Expr segment_;
  /// The backward pass's time, and the step and the slot of the ring that go with it.
  Expr turn_;
  Expr step_;
  Expr slot_;
  /// By the name of a scan: its gradient in forward terms, its replay and its ring.
  std::map<std::string, FuncDecl> flows_;
  std::map<std::string, std::string> replays_;
  std::map<std::string, std::string> rings_;
};

}  // namespace

Form steps_with_gradients(const Group& group, const Algorithm& algorithm, Names& names) {
  return ReversedSteps(group, algorithm, names).finish();
}

}  // namespace attnc::scan
