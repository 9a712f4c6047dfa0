#include "attnc/codegen/cuda/statements.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "attnc/codegen/linear.h"
#include "attnc/codegen/narrow_positions.h"
#include "attnc/codegen/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Loops over memory that are longer than this are only partly unrolled.
constexpr int64_t kLongestUnrolled = 16;
/// A plain loop around more slots than this is not unrolled at all, to keep compilation short.
constexpr int64_t kLongestBody = 64;

/// The axes that have a result for each position.
Exprs kept_axes(const Assign& assign) {
  return subtract(unite(assign.target.free_axes(), assign.value.free_axes()), assign.over);
}

/// How a flat statement's elements are shared out among all the threads: a run at a time, in memory order.
struct Sweep {
  Exprs axes;
  /// Counts a thread's runs.
  Expr trip;
  /// False for a thread that the last trip has nothing for.
  Expr is_inside = true;
  ExprMap<Expr> positions;

  Sweep(const Assign& map, const Emitter& emitter) : axes(subtract(kept_axes(map), {map.lanes})) {
    if (map.lanes.defined()) axes.push_back(map.lanes);
    const int64_t threads = emitter.kernel.threads();
    int64_t runs = 1;
    for (const Expr& axis : axes) runs *= capacity_of(axis);
    runs /= map.run;
    const int64_t trips = (runs + threads - 1) / threads;
    trip = tile_axis(emitter.row_slot, trips, trips);
    Expr rest = emitter.kernel.thread + (trips > 1 ? trip * threads : 0);
    if (runs % threads != 0) is_inside = rest < runs;
    for (const Expr& axis : axes | std::views::reverse) {
      const int64_t run = axis.same(map.lanes) ? map.run : 1;
      const int64_t count = capacity_of(axis) / run;
      positions[axis] = simplify((axis.same(axes[0]) ? rest : rest % count) * run);
      rest = rest / count;
    }
  }
};

/// An integer as `rest + axis * step`. What does not move evenly stays in the rest, where a remainder leaves
/// only the jumps that it makes.
struct Progression {
  Expr step = 0;
  Expr rest;

  static Progression of(const Expr& e, const Expr& axis) {
    const Linear sum = Linear::of(e);
    Progression whole{.rest = sum.constant};
    for (const auto& [atom, factor] : sum.terms) {
      const Progression part = of_atom(atom, axis);
      whole = {whole.step + part.step * factor, whole.rest + part.rest * factor};
    }
    return {simplify(whole.step), simplify(whole.rest)};
  }

  static Progression of_atom(const Expr& atom, const Expr& axis) {
    if (atom.same(axis)) return {1, 0};
    const bool is_even =
        atom.depends_on(axis) && (atom.op() == Op::Mul || atom.op() == Op::Mod) && !atom[1].depends_on(axis);
    if (!is_even) return {0, atom};
    const Progression inner = of(atom[0], axis);
    if (atom.op() == Op::Mul) return {inner.step * atom[1], inner.rest * atom[1]};
    return atom[1].is_const() && !atom[1].is(0)
               ? Progression{inner.step, inner.rest - atom[0] / atom[1] * atom[1]}
               : Progression{0, atom};
  }
};

/// The loops of one statement. Inside them, the variable of a spread axis is its distance from the thread's
/// origin.
class Nest {
 public:
  Nest(Emitter& emitter, const Assign& assign)
      : out_(emitter.out),
        printer_(emitter.printer),
        emitter_(emitter),
        kernel_(emitter.kernel),
        assign_(assign),
        is_flat_(kernel_.is_flat(assign)) {}
  Nest(const Nest&) = delete;
  Nest& operator=(const Nest&) = delete;
  ~Nest() { out_.close(depth_); }

  void open_block() {
    out_.open("");
    ++depth_;
  }

  void open_if(const Expr& condition) {
    const Expr simple = simplify(condition);
    if (simple.is(true)) return;
    out_.open("if ({})", printer_.print(simple));
    ++depth_;
  }

  /// Opens the plain loops among `axes`, and inside them those over slots, so that a load serves many slots.
  void open_loops(const Exprs& axes) {
    int64_t slots = 1;
    for (const Expr& axis : intersect(axes, {kernel_.row, assign_.lanes}))
      slots *= capacity_of(slot_of(axis));
    for (const Expr& axis : axes) {
      if (kernel_.spread_of(axis, assign_) != nullptr) continue;
      out_.open("{0} for (int {1} = 0; {1} < {2}; ++{1})",
                slots > kLongestBody ? "NO_UNROLL" : "UNROLL_PARTLY", printer_.print(axis),
                printer_.print(axis.extent()));
      ++depth_;
    }
    for (const Expr& axis : {kernel_.row, assign_.lanes}) {
      if (contains(axes, axis)) open_slots(axis, axis.same(assign_.lanes) ? assign_.run : 1);
    }
  }

  /// Opens the loop of a flat statement, and names its positions.
  void open_flat(const Sweep& sweep) {
    if (const int64_t trips = capacity_of(sweep.trip); trips > 1) {
      out_.open("{0} for (int {1} = 0; {1} < {2}; ++{1})",
                trips > kLongestUnrolled ? "UNROLL_PARTLY" : "UNROLL", printer_.print(sweep.trip), trips);
      ++depth_;
    }
    open_if(sweep.is_inside);
    if (depth_ == 0) open_block();
    for (const Expr& axis : sweep.axes)
      out_.line("const int {} = {};", printer_.print(axis), printer_.print(sweep.positions.at(axis)));
  }

  /// `e` as this thread sees it, `shift` positions further along the lanes.
  Expr local(const Expr& e, const Expr& shift = 0) const {
    const auto place = [&](const Expr& part) -> Expr {
      if (kernel_.in_registers(part)) {
        Exprs slots;
        for (const Expr& axis : part.operands())
          slots.push_back(axis.same(kernel_.row) ? slot_of(axis) : slot_of(axis) + shift);
        return part.with(slots);
      }
      if (part.op() != Op::Axis) return {};
      const Spread* spread = is_flat_ ? nullptr : kernel_.spread_of(part, assign_);
      const Expr position = spread != nullptr ? spread->origin + part : part;
      return part.same(assign_.lanes) ? position + shift : position;
    };
    const Expr placed = simplify(rewrite(e, place));
    return assign_.lanes.defined() && !is_flat_ ? narrow_positions(placed, assign_.lanes) : placed;
  }

  /// Whether this thread is the one that writes a result of which others hold copies.
  Expr is_owner() const {
    Expr owns = true;
    if (assign_.target.op() == Op::Symbol || kernel_.in_registers(assign_.target)) return owns;
    for (const auto& [spread, axis] :
         {std::pair(&kernel_.rows, kernel_.row), std::pair(&kernel_.columns, assign_.lanes)}) {
      if (contains(kept_axes(assign_), axis)) continue;
      const bool has_own_result = contains(assign_.over, axis) && spread->warps > 1;
      if ((has_own_result ? spread->lanes : spread->lanes * spread->warps) == 1) continue;
      owns = owns && (has_own_result ? spread->origin % spread->span() : spread->origin) == 0;
    }
    return owns;
  }

  /// Writes `target = value`, at a position that `local` has given.
  void store(const Expr& target, const Expr& value) {
    printer_.share(value, out_, emitter_.names);
    out_.line("{}", printer_.store(target, printer_.stored(target, value)));
  }

 private:
  Expr slot_of(const Expr& axis) const {
    const int64_t slots = kernel_.spread_of(axis, assign_)->slots(axis);
    return tile_axis(axis.same(kernel_.row) ? emitter_.row_slot : emitter_.column_slot, slots, slots);
  }

  void open_slots(const Expr& axis, int64_t step) {
    const Expr slot = slot_of(axis);
    const std::string name = printer_.print(slot);
    out_.open("UNROLL for (int {0} = 0; {0} < {1}; {2})", name, capacity_of(slot),
              step == 1 ? "++" + name : fmt::format("{} += {}", name, step));
    ++depth_;
    const auto is_needed = [&](const Expr& e) { return local(e).depends_on(axis); };
    if (std::ranges::any_of(
            Exprs{assign_.target, assign_.value, assign_.initial.defined() ? assign_.initial : 0},
            is_needed)) {
      out_.line("const int {} = {};", printer_.print(axis),
                printer_.print(kernel_.spread_of(axis, assign_)->offset(slot)));
    }
  }

  Writer& out_;
  ThreadPrinter& printer_;
  Emitter& emitter_;
  const BlockKernel& kernel_;
  const Assign& assign_;
  bool is_flat_;
  size_t depth_ = 0;
};

/// One pointer follows the source from trip to trip, in place of a 64-bit product each time.
void emit_copy(Emitter& emitter, const Assign& copy) {
  Writer& out = emitter.out;
  ThreadPrinter& printer = emitter.printer;
  const Sweep sweep(copy, emitter);
  Nest nest(emitter, copy);
  if (copy.run == 1) {
    nest.open_flat(sweep);
    return out.line("{}", printer.store(copy.target, printer.element(copy.value)));
  }
  const auto [step, rest] = Progression::of(simplify(substitute(copy.value[0], sweep.positions)), sweep.trip);
  Linear start = Linear::of(rest);
  const Expr jumps =
      start.take([&](const Linear::Term& term) { return term.atom.depends_on(sweep.trip); }).to_expr();
  nest.open_block();
  out.line("auto* from = &{};", printer.place(copy.value.with({start.to_expr(), true})));
  nest.open_flat(sweep);
  out.line("copy_chunk({}, {}, from{}, {});", printer.tile(copy.target), printer.indices(copy.target),
           jumps.is(0) ? "" : " + (" + printer.print(jumps) + ")", printer.print(copy.value[1]));
  if (!step.is(0)) out.line("advance(from, {});", printer.print(step));
}

void emit_run(Emitter& emitter, Nest& nest, const Assign& map) {
  Writer& out = emitter.out;
  const Expr shift = tile_axis(Names(emitter.names).fresh("n"), map.run, map.run);
  const Expr value = nest.local(map.value, shift);
  out.line("real run[{}];", map.run);
  out.open("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", shift.name(), map.run);
  emitter.printer.share(value, out, emitter.names);
  out.line("run[{}] = {};", shift.name(), emitter.printer.print(value));
  out.close();
  const Expr target = nest.local(map.target);
  const std::string place = emitter.printer.place(target);
  if (target.op() == Op::Load)
    return out.line("store_if({0}, &{1}, run_of({2}, run));", emitter.printer.print(target[1]), place,
                    c_name(target.name()));
  out.line("store_run(&{}, run);", place);
}

Expr combine(const Assign& reduction, const Expr& a, const Expr& b) {
  if (reduction.kind == Assign::Kind::Sum) return a + b;
  return a.type() == Type::Int ? max(a, b) : Expr::make(Op::Intrinsic, Type::Real, {a, b}, "larger");
}

Expr neutral_of(const Assign& reduction) {
  if (reduction.kind == Assign::Kind::Sum) return 0.0;
  return reduction.value.type() == Type::Int ? Expr::constant(Type::Int, -0x1p53) : Expr(-kInfinity);
}

/// With no lanes to cross, a result in registers is its own accumulator, and the reduced loop goes outermost.
void accumulate_in_place(Emitter& emitter, const Assign& reduction) {
  const Expr initial = reduction.initial.defined() ? reduction.initial : neutral_of(reduction);
  if (!initial.same(reduction.target))
    emit_map(emitter, {.target = reduction.target, .value = initial, .lanes = reduction.lanes});
  Nest nest(emitter, reduction);
  nest.open_loops(reduction.axes());
  nest.store(nest.local(reduction.target), nest.local(combine(reduction, reduction.target, reduction.value)));
}

}  // namespace

void emit_map(Emitter& emitter, const Assign& map) {
  const BlockKernel& kernel = emitter.kernel;
  if (kernel.is_copy(map, emitter.program)) return emit_copy(emitter, map);
  Nest nest(emitter, map);
  if (kernel.is_flat(map)) {
    nest.open_flat(Sweep(map, emitter));
  } else {
    nest.open_if(nest.is_owner());
    nest.open_loops(kept_axes(map));
  }
  if (map.run > 1) return emit_run(emitter, nest, map);
  nest.store(nest.local(map.target), nest.local(map.value));
}

void emit_reduction(Emitter& emitter, const Assign& reduction) {
  const BlockKernel& kernel = emitter.kernel;
  const auto is_spread = [&](const Expr& axis) { return kernel.spread_of(axis, reduction) != nullptr; };
  if (kernel.in_registers(reduction.target) && std::ranges::none_of(reduction.over, is_spread))
    return accumulate_in_place(emitter, reduction);

  Writer& out = emitter.out;
  const Expr result = symbol(Names(emitter.names).fresh(reduction.kind == Assign::Kind::Sum ? "sum" : "most"),
                             reduction.value.type());
  const std::string name = emitter.printer.print(result);
  Nest nest(emitter, reduction);
  if (kept_axes(reduction).empty()) nest.open_block();
  nest.open_loops(kept_axes(reduction));
  out.line("{} {} = {};", result.type() == Type::Int ? "i64" : "real", name,
           emitter.printer.print(neutral_of(reduction)));
  {
    Nest inner(emitter, reduction);
    inner.open_loops(reduction.over);
    inner.store(result, inner.local(combine(reduction, result, reduction.value)));
  }
  // The lanes of a column are neighbours, and those of a row lie a whole column apart.
  const int64_t first = contains(reduction.over, reduction.lanes) ? 1 : kernel.columns.lanes;
  const int64_t end = contains(reduction.over, kernel.row) ? kWarpLanes : kernel.columns.lanes;
  if (first < end)
    out.line("{0} = {1}_across<{2}, {3}>({0});", name, reduction.kind == Assign::Kind::Sum ? "sum" : "max",
             first, end);
  nest.open_if(nest.is_owner());
  nest.store(nest.local(reduction.target), reduction.initial.defined()
                                               ? combine(reduction, nest.local(reduction.initial), result)
                                               : result);
}

}  // namespace attnc::cuda
