#include "attnc/codegen/cpu/print/loops.h"

#include <algorithm>

#include "attnc/dsl/ops.h"

namespace attnc::cpu {
namespace {

bool reduces(const Statement* statement) { return statement->is<Reduce>(); }

/// The axis along which a map is stored, if that is not the one along which it is computed.
Expr transposed_axis(const Loops& loops, const Statement& statement) {
  const Assign& assign = *statement.assign();
  if (reduces(&statement) || !assign.lanes.defined()) return {};
  const Expr stored = loops.printer(assign.lanes).contiguous_axis(assign.target);
  return stored.same(assign.lanes) ? Expr() : stored;
}

void open_all(const Loops& loops, const Exprs& axes, const Expr& lanes) {
  for (const Expr& axis : subtract(axes, {lanes})) loops.open(axis);
  if (contains(axes, lanes)) loops.open_vectors(lanes, c_name(lanes.name()));
}

/// Computes a square of vectors along one axis, turns it over, and stores it along the other.
void emit_transpose(const Loops& loops, const Assign& map, const Expr& stored) {
  Writer& out = loops.out;
  Names names = loops.names;
  const Expr& computed = map.lanes;
  const Exprs outer = subtract(map.target.free_axes(), {stored, computed});
  open_all(loops, outer, {});
  // The inner loop follows the tensor, whose memory is the cold side.
  const bool stores_tensor = map.target.op() == Op::Load;
  if (stores_tensor) loops.open_vectors(computed, "across");
  loops.open_vectors(stored, "down");
  if (!stores_tensor) loops.open_vectors(computed, "across");
  out.line("vreal square[kLanes];");
  // A plain copy of a known size stays in registers. Others would take too long to compile that way.
  const bool is_plain = (map.value.op() == Op::Read || map.value.op() == Op::Load) &&
                        stored.extent().is_const() && computed.extent().is_const();
  const std::string_view unroll = is_plain ? "UNROLL " : "";
  out.open("{}for (i64 block = 0; block < kLanes; ++block)", unroll);
  out.line("const i64 {} = min(down + block, {}), {} = across;", c_name(stored.name()),
           loops.scalar(stored.extent() - 1), c_name(computed.name()));
  VectorPrinter printer = loops.printer(computed);
  printer.share(map.value, out, names);
  out.line("square[block] = {};", printer.vector(map.value));
  out.close();
  out.line("transpose{}(square);", is_plain ? "_here" : "");
  out.open("{}for (i64 block = 0; block < min(kLanes, {} - across); ++block)", unroll,
           loops.scalar(computed.extent()));
  out.line("const i64 {} = down, {} = across + block;", c_name(stored.name()), c_name(computed.name()));
  loops.printer(stored).store(map.target, "square[block]", out);
  out.close(outer.size() + 3);
}

/// Writes a body once, inside a loop over the vectors of a block.
using ForVectors = std::function<void(const std::function<void()>&)>;

/// Writes a nest's statements, with a running value for each reduction.
class Nest {
 public:
  /// With `vectors` above 1, there is a running value for each vector of a block, and `across` picks it.
  Nest(const Loops& loops, Expr lanes, int vectors, Names& names)
      : loops_(loops), out_(loops.out), lanes_(std::move(lanes)), vectors_(vectors), names_(names) {}

  void start(const Reduce& reduction) {
    const std::string name = c_name(names_.fresh("running"));
    running_[reduction.target] = vectors_ > 1 ? name + "[across]" : name;
    if (vectors_ > 1) return out_.line("vreal {}[{}] = {{}};", name, vectors_);
    if (reduction.value.type() == Type::Int) return out_.line("i64 {} = -__INT64_MAX__;", name);
    out_.line("vreal {} = {};", name, identity(reduction));
  }

  /// Copies a read to a local, which the optimiser keeps in registers. It cannot tell that a store to one
  /// tile leaves the others alone, so it would load the read again after each.
  void hold(const Expr& read, const std::string& block, const ForVectors& for_vectors) {
    const std::string name = names_.fresh("held");
    if (!read.depends_on(lanes_)) {
      held_[read] = symbol(name, Type::Real);
      return store_scalar(held_[read], loops_.scalar(read));
    }
    held_[read] = Expr::make(Op::Read, Type::Real, {lanes_ - symbol(block)}, name);
    out_.line("real {}[{} * kLanes];", c_name(name), vectors_);
    VectorPrinter printer = loops_.printer(lanes_);
    for_vectors([&] { printer.store(held_[read], printer.vector(read), out_); });
  }

  void step(Statement statement) {
    Assign& assign = *statement.assign();
    assign.value = substitute(assign.value, held_);
    VectorPrinter printer = loops_.printer(lanes_);
    printer.share(assign.value, out_, names_);
    const auto* reduction = statement.as<Reduce>();
    if (reduction == nullptr) {
      if (lanes_.defined()) return printer.store(assign.target, printer.vector(assign.value), out_);
      return store_scalar(assign.target, printer.print(assign.value));
    }
    const std::string& name = running_.at(assign.target);
    if (!lanes_.defined()) return out_.line("{0} = max({0}, {1});", name, printer.print(assign.value));
    const Expr& count = lanes_.extent();
    const bool has_tail =
        contains(reduction->over, lanes_) && (!count.is_const() || count.integer() % loops_.width != 0);
    const Expr hidden = reduction->op == Op::Sum ? 0.0 : -kInfinity;
    std::string value = printer.vector(assign.value);
    if (has_tail)
      value =
          fmt::format("first_lanes({}, {}, {})", value, loops_.scalar(count - lanes_), loops_.scalar(hidden));
    if (reduction->op == Op::Sum) return out_.line("{} += {};", name, value);
    out_.line("{0} = greater({1}, {0});", name, value);
  }

  void finish(const Reduce& reduction) {
    const bool is_sum = reduction.op == Op::Sum;
    const bool is_vector = lanes_.defined() && !contains(reduction.over, lanes_);
    VectorPrinter printer = loops_.printer(is_vector ? lanes_ : Expr());
    std::string value = running_.at(reduction.target);
    if (!is_vector && lanes_.defined()) value = fmt::format("{}_of_lanes({})", is_sum ? "sum" : "max", value);
    if (reduction.initial.defined()) {
      const std::string initial =
          is_vector ? printer.vector(reduction.initial) : printer.print(reduction.initial);
      const bool binds_loosely = reduction.initial.op() == Op::Select;
      value = is_sum ? fmt::format("{} + {}", binds_loosely ? "(" + initial + ")" : initial, value)
                     : fmt::format("greater({}, {})", initial, value);
    }
    if (is_vector) return printer.store(reduction.target, value, out_);
    store_scalar(reduction.target, value);
  }

 private:
  static std::string_view identity(const Reduce& reduction) {
    return reduction.op == Op::Sum ? "{}" : "splat(-kInfinity)";
  }

  void store_scalar(const Expr& target, const std::string& value) {
    VectorPrinter printer = loops_.printer();
    if (target.op() == Op::Read) return out_.line("{} = {};", printer.print(target), value);
    if (target.op() == Op::Symbol) {
      return out_.line("const {} {} = {};", target.type() == Type::Int ? "i64" : "real",
                       printer.print(target), value);
    }
    const std::string guard = target[1].is(true) ? "" : fmt::format("if ({}) ", printer.print(target[1]));
    if (target.type() == Type::Int) return out_.line("{}*({}) = {};", guard, printer.address(target), value);
    out_.line("{}store({}, splat({}), 1);", guard, printer.address(target), value);
  }

  const Loops& loops_;
  Writer& out_;
  Expr lanes_;
  int vectors_;
  Names& names_;
  ExprMap<std::string> running_;
  ExprMap<Expr> held_;
};

/// How many vectors of sums of products to keep at once. One alone would wait for each multiply-add in turn.
int block_of_sums(const Loops& loops, const std::vector<const Reduce*>& reductions, const Exprs& kept) {
  const auto adds_products = [](const Reduce* sum) {
    return sum->op == Op::Sum && sum->value.op() == Op::Mul;
  };
  if (reductions.empty() || !std::ranges::all_of(reductions, adds_products)) return 1;
  const Expr& lanes = reductions[0]->lanes;
  if (!contains(kept, lanes)) return 1;
  if (lanes.extent().is_const())
    return loops.vectors_along(lanes, std::max(8 / static_cast<int>(reductions.size()), 1));
  return lanes.same(loops.kernel.row) ? loops.row_vectors() : 1;
}

/// The same for a nest of maps. Those in the step of a scan are so short that an inner loop would take as
/// long as their work.
int block_of_maps(const Loops& loops, const Exprs& axes, const Expr& lanes) {
  const std::vector<FuncDecl>& funcs = loops.program.algorithm.funcs;
  if (axes.size() < 2 || !contains(axes, lanes) ||
      std::ranges::count(funcs, Placement::Scan, &FuncDecl::placement) == 0)
    return 1;
  if (lanes.extent().is_const()) return loops.vectors_along(lanes, 4);
  return lanes.same(loops.kernel.row) ? loops.row_vectors() : 1;
}

/// The reads of tiles that a nest with a store in it leaves unchanged.
Exprs unchanged_reads(const Loops& loops, std::span<const Statement* const> group) {
  if (std::ranges::all_of(group, reduces)) return {};
  const auto is_unchanged = [&](const Expr& e) {
    const auto writes_it = [&](const Statement* member) {
      return member->assign()->target.name() == e.name();
    };
    return e.type() == Type::Real && loops.kernel.is_tile(e) && std::ranges::none_of(group, writes_it);
  };
  Exprs reads;
  for (const Statement* member : group) reads = unite(reads, collect(member->assign()->value, is_unchanged));
  return reads;
}

/// Whether `reader` takes elements of the tile that `writer` makes from other positions than its own.
bool reads_askew(const Assign& reader, const Assign& writer) {
  return !subtract(reads_in(reader.value, writer.target.name()), {writer.target}).empty();
}

}  // namespace

Loops::Loops(Writer& out, const Program& program, const TileKernel& kernel, const Isa& isa, Names& names)
    : out(out),
      program(program),
      kernel(kernel),
      isa(isa),
      names(names),
      width(isa.machine(program.algorithm.real_type(), 1).lanes),
      row_vectors_(kernel.lanes == Lanes::Rows
                       ? vectors_along(kernel.row, static_cast<int>(kernel.register_vectors.value_or(
                                                       isa.machine(DType::F32, 1).block_vectors)))
                       : 1) {}

int Loops::vectors_along(const Expr& axis, int most) const {
  const int64_t vectors = (capacity_of(axis) + width - 1) / width;
  while (vectors % most != 0) --most;
  return most;
}

void Loops::open(const Expr& axis) const {
  out.open("for (i64 {0} = 0; {0} < {1}; ++{0})", c_name(axis.name()), scalar(axis.extent()));
}

void Loops::open_blocks(const Expr& axis, const std::string& index, int64_t step) const {
  out.open("for (i64 {0} = 0; {0} < {1}; {0} += {2})", index, scalar(axis.extent()), step);
}

void Loops::open_vectors(const Expr& axis, const std::string& index) const {
  if (!axis.same(kernel.row) || row_vectors_ == 1 || axis.extent().is_const())
    return open_blocks(axis, index, width);
  out.open("for (i64 {0} = 0; {0} < round_up({1}, {2}); {0} += {3})", index, scalar(axis.extent()),
           row_vectors_ * width, width);
}

bool can_join(const Loops& loops, std::span<const Statement* const> group, const Statement& next) {
  const auto is_plain = [&](const Statement& statement) {
    return statement.is<Assign>() && !statement.is<Dot>() &&
           loops.kernel.is_tile(statement.assign()->target) && !transposed_axis(loops, statement).defined();
  };
  const auto waits_for = [](const Statement& reader, const Statement& writer) {
    return reduces(&writer) ? reads_of(reader).contains(writer.assign()->target.name())
                            : reads_askew(*reader.assign(), *writer.assign());
  };
  return is_plain(next) && std::ranges::all_of(group, [&](const Statement* member) {
           const bool same_axes =
               member->axes().size() == next.axes().size() && subtract(member->axes(), next.axes()).empty();
           const bool same_reduced =
               !reduces(member) || !reduces(&next) ||
               std::ranges::equal(member->as<Reduce>()->over, next.as<Reduce>()->over, &Expr::same);
           return is_plain(*member) && same_axes && same_reduced &&
                  member->assign()->lanes.same(next.assign()->lanes) && !waits_for(next, *member) &&
                  !waits_for(*member, next);
         });
}

void emit_nest(const Loops& loops, std::span<const Statement* const> group) {
  const Assign& first = *group[0]->assign();
  if (const Expr stored = transposed_axis(loops, *group[0]); stored.defined())
    return emit_transpose(loops, first, stored);

  std::vector<const Reduce*> reductions;
  for (const Statement* member : group) {
    if (reduces(member)) reductions.push_back(member->as<Reduce>());
  }
  const Exprs reduced = reductions.empty() ? Exprs{} : reductions[0]->over;
  const Exprs kept = subtract(group[0]->axes(), reduced);
  const int vectors =
      reductions.empty() ? block_of_maps(loops, kept, first.lanes) : block_of_sums(loops, reductions, kept);
  Names inner = loops.names;
  Nest nest(loops, first.lanes, vectors, kept.empty() ? loops.names : inner);
  const std::string block = vectors > 1 ? inner.fresh(first.lanes.name() + "_block") : "";
  const auto for_vectors = [&](const std::function<void()>& body) {
    if (vectors == 1) return body();
    loops.out.open("UNROLL for (i64 across = 0; across < {}; ++across)", vectors);
    loops.out.line("const i64 {} = {} + across * kLanes;", c_name(first.lanes.name()), c_name(block));
    body();
    loops.out.close();
  };
  for (const Statement* member : group) {
    for (const auto& [start, count] : member->assign()->prefetches)
      loops.out.line("prefetch<{}>({});", count, loops.printer().address(start));
  }
  open_all(loops, vectors > 1 ? subtract(kept, {first.lanes}) : kept, first.lanes);
  if (vectors > 1) loops.open_blocks(first.lanes, c_name(block), int64_t{vectors} * loops.width);
  for (const Reduce* reduction : reductions) nest.start(*reduction);
  const Exprs unchanged = vectors > 1 ? unchanged_reads(loops, group) : Exprs{};
  const auto is_fixed = [&](const Expr& read) { return intersect(read.free_axes(), reduced).empty(); };
  for (const Expr& read : unchanged) {
    if (is_fixed(read) && !(reductions.empty() && read.depends_on(first.lanes)))
      nest.hold(read, block, for_vectors);
  }
  open_all(loops, reduced, first.lanes);
  for (const Expr& read : unchanged) {
    if (!is_fixed(read) && !read.depends_on(first.lanes)) nest.hold(read, block, for_vectors);
  }
  for_vectors([&] {
    for (const Statement* member : group) nest.step(*member);
  });
  loops.out.close(reduced.size());
  for_vectors([&] {
    for (const Reduce* reduction : reductions) nest.finish(*reduction);
  });
  loops.out.close(kept.size());
}

}  // namespace attnc::cpu
