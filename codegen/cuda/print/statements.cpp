#include "attnc/codegen/cuda/print/statements.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/narrow_positions.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Loops over memory that are longer than this are only partly unrolled.
constexpr int64_t kLongestUnrolled = 16;
/// A plain loop around more slots than this is not unrolled at all, to keep compilation short.
constexpr int64_t kLongestBody = 64;

/// The axes that have a result for each position.
Exprs kept_axes(const Assign& assign, const Exprs& over = {}) {
  return subtract(unite(assign.target.free_axes(), assign.value.free_axes()), over);
}

/// How a flat statement's elements are shared out among all the threads: a run at a time, in memory order.
struct Sweep {
  Exprs axes;
  /// Counts a thread's runs.
  Expr trip;
  /// False for a thread that the last trip has nothing for.
  Expr is_inside = true;
  ExprMap<Expr> positions;

  /// `is_gathered` says that rows lie at no even distance from each other.
  Sweep(const Assign& map, const Emitter& emitter, bool is_gathered = false)
      : axes(subtract(kept_axes(map), {map.lanes})) {
    if (map.lanes.defined()) axes.push_back(map.lanes);
    const int64_t threads = emitter.threads;
    int64_t runs = 1;
    for (const Expr& axis : axes) runs *= capacity_of(axis);
    runs /= map.run;
    const int64_t trips = (runs + threads - 1) / threads;
    trip = tile_axis(emitter.row_slot, trips, trips);
    Expr rest = tile_axis(emitter.kernel.thread.name(), threads, threads) + (trips > 1 ? trip * threads : 0);
    if (runs % threads != 0) is_inside = rest < runs;
    // Where rows are gathered, or the threads do not divide into whole rows, each keeps to one row for a trip
    // to each of its cache lines. That row's address is then looked up once.
    constexpr int64_t kLineRuns = 8;
    const int64_t row_runs = axes.size() == 2 && map.run > 1 ? capacity_of(axes[1]) / map.run : 1;
    if (row_runs % kLineRuns == 0 && (is_gathered || (threads % row_runs != 0 && row_runs % threads != 0)) &&
        capacity_of(axes[0]) * kLineRuns % threads == 0) {
      const Expr thread = tile_axis(emitter.kernel.thread.name(), threads, threads);
      const int64_t lines = row_runs / kLineRuns;
      positions[axes[0]] = simplify(thread / kLineRuns + trip / lines * (threads / kLineRuns));
      positions[axes[1]] = simplify((thread % kLineRuns + trip % lines * kLineRuns) * map.run);
      return;
    }
    for (const Expr& axis : axes | std::views::reverse) {
      const int64_t run = axis.same(map.lanes) ? map.run : 1;
      const int64_t count = capacity_of(axis) / run;
      positions[axis] = simplify((axis.same(axes[0]) ? rest : rest % count) * run);
      rest = rest / count;
    }
  }
};

/// The loops of one statement. Inside them, the variable of a spread axis is its distance from the thread's
/// origin.
class Nest {
 public:
  Nest(Emitter& emitter, Statement statement)
      : out_(emitter.out),
        printer_(emitter.printer),
        emitter_(emitter),
        kernel_(emitter.kernel),
        statement_(std::move(statement)),
        assign_(*statement_.assign()),
        over_(statement_.is<Reduce>() ? statement_.as<Reduce>()->over : Exprs{}),
        is_flat_(kernel_.is_flat(statement_)) {}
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

  /// Opens a loop over a thread's trips to memory, or just a block if there is one trip.
  void open_trips(const Expr& trip) {
    const int64_t trips = capacity_of(trip);
    if (trips == 1) return open_block();
    out_.open("{0} for (int {1} = 0; {1} < {2}; ++{1})",
              trips > kLongestUnrolled ? "UNROLL_PARTLY" : "UNROLL", printer_.print(trip), trips);
    ++depth_;
  }

  /// Opens the loop of a flat statement, and names its positions.
  void open_flat(const Sweep& sweep) {
    open_trips(sweep.trip);
    open_if(sweep.is_inside);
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
      const Expr position = spread != nullptr ? spread->first(part) + part : part;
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
      if (contains(kept_axes(assign_, over_), axis)) continue;
      const bool has_own_result = contains(over_, axis) && spread->warps > 1;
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
    if (std::ranges::any_of(subtract(std::as_const(statement_).expressions(), over_), is_needed)) {
      out_.line("const int {} = {};", printer_.print(axis),
                printer_.print(kernel_.spread_of(axis, assign_)->offset(slot)));
    }
  }

  Writer& out_;
  ThreadPrinter& printer_;
  Emitter& emitter_;
  const BlockKernel& kernel_;
  Statement statement_;
  const Assign& assign_;
  Exprs over_;
  bool is_flat_;
  size_t depth_ = 0;
};

void emit_single_copies(Emitter& emitter, const Copy& copy) {
  Nest nest(emitter, copy);
  nest.open_flat(Sweep(copy, emitter));
  ThreadPrinter& printer = emitter.printer;
  if (copy.engine == Copy::Engine::Threads)
    return emitter.out.line("{}", printer.store(copy.target, printer.element(copy.value)));
  emitter.out.line("copy_word(&{}, &{}, {});", printer.place(copy.target), printer.place(copy.value),
                   printer.print(copy.value[1]));
}

/// One pointer follows the source for as many trips as it moves evenly, in place of a 64-bit product each
/// time. In a paged cache, that makes one round, and one look-up, for each page.
void emit_chunk_copies(Emitter& emitter, const Copy& copy) {
  Writer& out = emitter.out;
  ThreadPrinter& printer = emitter.printer;
  const auto is_look_up = [&](const Expr& e) {
    return e.op() == Op::Load && std::ranges::any_of(e.free_axes(), [&](const Expr& axis) {
             return step_along(e[0], axis).defined();
           });
  };
  const Sweep sweep(copy, emitter, any_node(copy.value[0], is_look_up));
  const int64_t trips = capacity_of(sweep.trip);
  Expr round;
  Expr trip;
  const auto placed = [&](const Expr& e) {
    const Expr first = capacity_of(round) > 1 ? round * capacity_of(trip) : 0;
    return simplify(substitute(substitute(e, sweep.positions),
                               {{sweep.trip, capacity_of(trip) > 1 ? first + trip : first}}));
  };
  Expr step;
  for (int64_t length = trips; !step.defined(); --length) {
    if (trips % length != 0) continue;
    round = tile_axis(emitter.column_slot, trips / length, trips / length);
    trip = tile_axis(emitter.row_slot, length, length);
    step = step_along(placed(copy.value[0]), trip);
  }

  Linear row = Linear::of(placed(emitter.kernel.shared_row(copy.target)));
  const Expr constant_rows =
      row.take([&](const Linear::Term& term) { return term.atom.same(round) || term.atom.same(trip); })
          .to_expr();
  Nest nest(emitter, copy);
  nest.open_trips(round);
  // A row's look-up serves its address and each of its guards.
  const Expr source = rewrite(copy.value.with({placed(copy.value[0]), placed(copy.value[1])}), {},
                              [&](const Expr& e) -> Expr {
                                if (e.op() != Op::Load || e.type() != Type::Int ||
                                    e.name() == copy.value.name() || e.depends_on(trip))
                                  return {};
                                Expr name = symbol(emitter.names.fresh(e.name() + "_value"));
                                out.line("const i64 {} = {};", printer.print(name), printer.print(e));
                                return name;
                              });
  out.line("auto* from = &{};",
           printer.place(source.with({simplify(substitute(source[0], {{trip, 0}})), true})));
  if (capacity_of(trip) > 1) nest.open_trips(trip);
  nest.open_if(placed(sweep.is_inside));
  out.line("copy_chunk({}.address({}, {}, {}), from, {});", printer.tile(copy.target),
           printer.print(row.to_expr()), printer.print(constant_rows),
           printer.print(placed(copy.target.operands().back())), printer.print(source[1]));
  if (!step.is(0)) out.line("advance(from, {});", printer.print(step));
}

void emit_run_loads(Emitter& emitter, const Copy& copy) {
  ThreadPrinter& printer = emitter.printer;
  Nest nest(emitter, copy);
  nest.open_loops(kept_axes(copy));
  const Expr load = nest.local(copy.value);
  emitter.out.line("load_run<{}>(&{}, {}, &{});", copy.run, printer.place(nest.local(copy.target)),
                   printer.print(load[1]), printer.place(load));
}

/// The read of a shared tile that `e` is the value of, if a run of the map takes eight neighbouring bytes
/// there.
Expr run_of_bytes(const Expr& e, const Assign& map, const BlockKernel& kernel) {
  const Expr& read = e.op() == Op::ToReal ? e[0] : e;
  if (map.run != 8 || kernel.real != DType::F32 || e.type() != Type::Real || !kernel.is_shared(read))
    return {};
  const DType dtype = kernel.tile_of(read).dtype;
  const bool is_along =
      read.operands().back().same(map.lanes) && !kernel.shared_row(read).depends_on(map.lanes);
  return is_along && size_of(dtype) == 1 && dtype != DType::Bool ? read : Expr();
}

void emit_run(Emitter& emitter, const Nest& nest, const Assign& map, const Expr& target) {
  Writer& out = emitter.out;
  const BlockKernel& kernel = emitter.kernel;
  if (const Expr bytes = run_of_bytes(map.value, map, kernel);
      bytes.defined() && kernel.is_shared(target) && kernel.tile_of(target).dtype == DType::F16)
    return out.line("widen_run(&{}, &{});", emitter.printer.place(target),
                    emitter.printer.place(nest.local(bytes)));
  const Expr shift = tile_axis(Names(emitter.names).fresh("n"), map.run, map.run);
  const Expr widened = rewrite(map.value, [&](const Expr& e) -> Expr {
    const Expr bytes = run_of_bytes(e, map, kernel);
    if (!bytes.defined()) return {};
    const std::string name = emitter.names.fresh(bytes.name() + "_run");
    out.line("real {}[8];", c_name(name));
    out.line("widen_run({}, &{});", c_name(name), emitter.printer.place(nest.local(bytes)));
    return Expr::make(Op::Read, Type::Real, {shift}, name);
  });
  // The compiler would not see that a guarded load is the same for the whole run.
  const Expr value = rewrite(nest.local(widened, shift), [&](const Expr& e) -> Expr {
    if (e.op() != Op::Load || e.type() != Type::Real || e.depends_on(shift)) return {};
    Expr name = symbol(emitter.names.fresh(e.name() + "_value"), Type::Real);
    out.line("const real {} = {};", emitter.printer.print(name), emitter.printer.print(e));
    return name;
  });
  out.line("real run[{}];", map.run);
  out.open("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", shift.name(), map.run);
  emitter.printer.share(value, out, emitter.names);
  out.line("run[{}] = {};", shift.name(), emitter.printer.print(value));
  out.close();
  const std::string place = emitter.printer.place(target);
  if (target.op() == Op::Load && !target[1].is(true))
    return out.line("store_if({0}, &{1}, run_of({2}, run));", emitter.printer.print(target[1]), place,
                    c_name(target.name()));
  out.line("store_run(&{}, run);", place);
}

/// Names each index that is worked out in reals. Its load repeats it in the guards, and the compiler would
/// too.
Expr name_buckets(Emitter& emitter, const Expr& value) {
  if (any_node(value, [](const Expr& e) { return bound_by(e).defined(); })) return value;
  ExprMap<Expr> names;
  for (const Expr& load : collect(value, [](const Expr& e) { return e.op() == Op::Load; })) {
    for (const Expr& bucket : collect(load[1], [](const Expr& e) { return e.op() == Op::ToInt; })) {
      if (names.contains(bucket)) continue;
      names[bucket] = symbol(emitter.names.fresh("bucket"), Type::Int);
      emitter.out.line("const i64 {} = {};", emitter.printer.print(names[bucket]),
                       emitter.printer.print(bucket));
    }
  }
  return substitute(value, names);
}

Expr combine(const Reduce& reduction, const Expr& a, const Expr& b) {
  if (reduction.op == Op::Sum) return a + b;
  return a.type() == Type::Int ? max(a, b) : intrinsic(Intrinsic::Larger, {a, b});
}

/// Whether a sum only picks the element at one position, and so needs no additions.
bool picks_one(const Reduce& sum) {
  const Expr& term = sum.value;
  return sum.op == Op::Sum && sum.over.size() == 1 && term.op() == Op::Select && term[2].is(0) &&
         term[0].op() == Op::Equal && term[0][0].same(sum.over[0]) && !term[0][1].depends_on(sum.over[0]);
}

Expr neutral_of(const Reduce& reduction) {
  if (reduction.op == Op::Sum) return 0.0;
  return reduction.value.type() == Type::Int ? Expr::constant(Type::Int, -0x1p53) : Expr(-kInfinity);
}

/// With no lanes to cross, a result in registers is its own accumulator, and the reduced loop goes outermost.
void accumulate_in_place(Emitter& emitter, const Reduce& reduction) {
  const Expr initial = reduction.initial.defined() ? reduction.initial : neutral_of(reduction);
  if (!initial.same(reduction.target))
    emit_map(emitter, {{.target = reduction.target, .value = initial, .lanes = reduction.lanes}});
  Nest nest(emitter, reduction);
  nest.open_loops(unite(reduction.target.free_axes(), reduction.over));
  nest.store(nest.local(reduction.target), nest.local(combine(reduction, reduction.target, reduction.value)));
}

}  // namespace

void emit_copy(Emitter& emitter, const Copy& copy) {
  if (copy.engine == Copy::Engine::Bulk) return emit_bulk_copy(emitter, copy);
  if (emitter.kernel.in_registers(copy.target)) return emit_run_loads(emitter, copy);
  copy.run > 1 ? emit_chunk_copies(emitter, copy) : emit_single_copies(emitter, copy);
}

void emit_map(Emitter& emitter, const Map& map) {
  const BlockKernel& kernel = emitter.kernel;
  if (kernel.is_tile(map.target) && kernel.tile_of(map.target).layout == Layout::Fragments)
    return emit_fragments(emitter, map);
  if (stores_fragments(map, kernel)) return emit_fragment_stores(emitter, map);
  if (kernel.is_tile(map.target) && kernel.tile_of(map.target).layout == Layout::Turned)
    return emitter.out.line("turn_bytes<{}>({}, {});", emitter.threads / kWarpLanes,
                            emitter.printer.tile(map.value), emitter.printer.tile(map.target));
  if (kernel.is_tile(map.value) && kernel.tile_of(map.value).layout == Layout::Squares)
    return emit_square_stores(emitter, map);
  if (kernel.is_tile(map.value) && kernel.tile_of(map.value).layout == Layout::EvenFirst)
    return emitter.out.line("order_columns({}, {});", c_name(map.value.name()), c_name(map.target.name()));
  if (kernel.is_tile(map.value) && kernel.tile_of(map.value).layout == Layout::Eights)
    return emitter.out.line("order_eights({}, {});", c_name(map.value.name()), c_name(map.target.name()));
  Nest nest(emitter, map);
  Expr target = map.target;
  if (kernel.is_flat(map)) {
    nest.open_flat(Sweep(map, emitter));
  } else {
    nest.open_if(nest.is_owner());
    nest.open_loops(subtract(kept_axes(map), {map.lanes}));
    if (map.lanes.defined() && target.op() == Op::Load && !target[1].depends_on(map.lanes)) {
      nest.open_if(nest.local(target[1]));
      target = target.with({target[0], true});
    }
    nest.open_loops(intersect(kept_axes(map), {map.lanes}));
  }
  if (map.run > 1) return emit_run(emitter, nest, map, nest.local(target));
  nest.store(nest.local(target), name_buckets(emitter, nest.local(map.value)));
}

void emit_reduction(Emitter& emitter, const Reduce& reduction) {
  const BlockKernel& kernel = emitter.kernel;
  const auto is_spread = [&](const Expr& axis) { return kernel.spread_of(axis, reduction) != nullptr; };
  if (kernel.in_registers(reduction.target) && std::ranges::none_of(reduction.over, is_spread))
    return accumulate_in_place(emitter, reduction);

  Writer& out = emitter.out;
  const Expr result =
      symbol(Names(emitter.names).fresh(reduction.op == Op::Sum ? "sum" : "most"), reduction.value.type());
  const std::string name = emitter.printer.print(result);
  Nest nest(emitter, reduction);
  if (kept_axes(reduction, reduction.over).empty()) nest.open_block();
  nest.open_loops(kept_axes(reduction, reduction.over));
  // Every lane may take an earlier maximum in, and adding to -0 costs no instruction.
  const bool goes_on =
      reduction.initial.defined() && reduction.op != Op::Sum && kernel.in_registers(reduction.target);
  const Expr start = goes_on ? nest.local(reduction.initial) : neutral_of(reduction);
  out.line("{} {} = {}{};", result.type() == Type::Int ? "i64" : "real", name,
           reduction.initial.defined() && reduction.op == Op::Sum ? "-" : "", emitter.printer.print(start));
  {
    Nest inner(emitter, reduction);
    inner.open_loops(reduction.over);
    const Expr& term = reduction.value;
    inner.store(result, inner.local(picks_one(reduction) ? select(term[0], term[1], result)
                                                         : combine(reduction, result, term)));
  }
  // The lanes of a column are neighbours, and those of a row lie a whole column apart.
  const int64_t first = contains(reduction.over, reduction.lanes) ? 1 : kernel.columns.lanes;
  const int64_t end = contains(reduction.over, kernel.row) ? kWarpLanes : kernel.columns.lanes;
  if (first < end && !reduction.is_partial)
    out.line("{0} = {1}_across<{2}, {3}>({0});", name, reduction.op == Op::Sum ? "sum" : "max", first, end);
  nest.open_if(nest.is_owner());
  nest.store(nest.local(reduction.target), reduction.initial.defined() && !goes_on
                                               ? combine(reduction, nest.local(reduction.initial), result)
                                               : result);
}

}  // namespace attnc::cuda
