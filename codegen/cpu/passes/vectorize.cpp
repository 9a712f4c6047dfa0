#include <algorithm>
#include <bit>
#include <utility>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/narrow_positions.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cpu/passes/packed_reads.h"
#include "attnc/codegen/cpu/passes/passes.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::cpu {
namespace {

Exprs with_last(const Exprs& axes, const Expr& last) {
  return contains(axes, last) ? unite(subtract(axes, {last}), {last}) : axes;
}

/// Whether an integer takes more than a multiply and some additions.
bool is_costly(const Expr& e) {
  return any_node(e, [](const Expr& part) {
    return part.op() == Op::Read || part.op() == Op::Load || part.op() == Op::Div || part.op() == Op::Mod;
  });
}

class Vectorizer {
 public:
  Vectorizer(TileKernel& kernel, const Program& program) : kernel_(kernel), program_(program) {}

  void vectorize(Block& block) {
    for (Statement& statement : std::exchange(block, {})) {
      if (statement.is<Assign>()) {
        add(std::move(statement), block);
        continue;
      }
      for (Expr* e : statement.expressions()) *e = flatten_reads(*e, program_);
      vectorize(*statement.body());
      block.push_back(std::move(statement));
    }
  }

 private:
  /// Appends a statement, after those that compute its hoisted parts.
  void add(Statement statement, Block& block) {
    Assign& assign = *statement.assign();
    const bool is_dot = statement.is<Dot>();
    if (!is_dot) assign.lanes = choose_lanes(statement);
    if (!is_dot && assign.lanes.defined()) {
      assign.value = load_nibbles(assign.value, assign.lanes, program_);
      assign.value = narrow_positions(transpose_reads(assign.value, assign.lanes, block), assign.lanes);
    }
    const Hoisting hoisting{statement.axes(), assign.lanes, block};
    if (is_dot) {
      assign.value = assign.value.with(
          {hoist_inside(assign.value[0], hoisting), hoist_inside(assign.value[1], hoisting)});
    } else {
      assign.value = hoist(assign.value, hoisting);
    }
    assign.target = hoist_inside(assign.target, hoisting);
    for (Prefetch& prefetch : assign.prefetches) prefetch.first = hoist_inside(prefetch.first, hoisting);
    block.push_back(std::move(statement));
  }

  /// Tiles are never gathered from if that can be helped. With none to read, the tensors decide.
  Expr choose_lanes(const Statement& statement) const {
    const Assign& assign = *statement.assign();
    const auto* reduction = statement.as<Reduce>();
    const Exprs axes = statement.axes();
    if (axes.empty() || assign.value.type() == Type::Int) return {};
    Exprs reads = collect(assign.value, is_read);
    const Exprs found = reads;
    // Tiles come first, and then the reads with the most axes.
    std::ranges::sort(reads, {}, [&](const Expr& read) {
      const auto place = std::ranges::find_if(found, [&](const Expr& other) { return other.same(read); });
      return std::tuple(!kernel_.is_tile(read), -std::ssize(read.free_axes()), place);
    });
    Expr stored = contiguous_axis(assign.target, program_);
    const auto is_whole = [&](const Expr& read) { return read.free_axes().size() == axes.size(); };
    if (stored.defined() && reduction == nullptr && std::ranges::none_of(reads, is_whole)) return stored;
    const bool reads_tile = !reads.empty() && kernel_.is_tile(reads[0]);
    if (reads_tile && kernel_.lanes == Lanes::Rows && contains(axes, kernel_.row)) return kernel_.row;
    for (const Expr& read : reads) {
      const Expr axis = contiguous_axis(read, program_, true);
      const bool fits = reduction == nullptr || axis.same(stored) || contains(reduction->over, axis);
      if (axis.defined() && fits && (is_whole(read) || !stored.defined())) return axis;
    }
    return stored.defined() ? stored : axes.back();
  }

  /// Copies each tensor that runs across the lanes into a tile that runs along them.
  Expr transpose_reads(const Expr& value, const Expr& lanes, Block& block) {
    return rewrite(value, [&](const Expr& e) -> Expr {
      const Expr read = e.op() == Op::ToReal ? e[0] : e;
      if (!is_read(read)) return e.type() == Type::Int ? e : Expr();
      if (const Expr copied = copy_distinct(e, lanes, block); copied.defined()) return copied;
      const Expr axis = contiguous_axis(read, program_, true);
      if (kernel_.is_tile(read) || e.type() == Type::Int || !axis.defined() || axis.same(lanes) ||
          !varies_along(read, lanes, program_)) {
        return e;
      }
      const Expr tile = kernel_.declare(read.name() + "_tile", with_last(read.free_axes(), lanes));
      const Hoisting hoisting{tile.operands(), axis, block};
      block.emplace_back(Map{{.target = tile, .value = hoist_inside(to_real(e), hoisting), .lanes = axis}});
      return e.type() == Type::Bool ? tile != 0.0 : tile;
    });
  }

  /// A read that gathers along the lanes, and whose other axis only picks a block, as in `chosen(row, j /
  /// 32)`, is gathered once for each block. Undefined for any other.
  Expr copy_distinct(const Expr& e, const Expr& lanes, Block& block) {
    const Exprs others = subtract(e.free_axes(), {lanes});
    if (e.type() == Type::Int || others.size() != 1 || !e.depends_on(lanes) ||
        any_node(e, [&](const Expr& part) { return kernel_.is_tile(part); }))
      return {};
    const Expr& axis = others[0];
    const Exprs uses = collect(e, [&](const Expr& part) {
      return part.same(axis) || (part.op() == Op::Div && part.depends_on(axis));
    });
    const Expr& number = uses[0];
    if (uses.size() != 1 || number.op() != Op::Div || !number[1].is_const() || number[1].integer() < 4 ||
        number.depends_on(lanes) || slope(number[0], axis) != 1 ||
        contiguous_axis(e.op() == Op::ToReal ? e[0] : e, program_, true).same(lanes)) {
      return {};
    }
    const auto at = [&](const Expr& position) { return simplify(substitute(number, {{axis, position}})); };
    const Expr blocks =
        tile_axis(kernel_.names.fresh(axis.name() + "_block"), simplify(at(axis.extent() - 1) - at(0) + 1),
                  capacity_of(axis) / number[1].integer() + 2);
    const Expr tile = kernel_.declare(name_for(e), {blocks, lanes});
    const Hoisting hoisting{tile.operands(), lanes, block};
    const Expr gathered = hoist_inside(to_real(substitute(e, {{number, at(0) + blocks}})), hoisting);
    block.emplace_back(Map{{.target = tile, .value = gathered, .lanes = lanes}});
    const Expr element = tile.with({simplify(number - at(0)), lanes});
    return e.type() == Type::Bool ? element != 0.0 : element;
  }

  struct Hoisting {
    Exprs axes;
    Expr lanes;
    Block& block;
  };

  bool is_worth_hoisting(const Expr& e, const Hoisting& hoisting) const {
    const Expr& inner = e.op() == Op::ToReal || e.op() == Op::Neg ? e[0] : e;
    if (e.free_axes().size() >= hoisting.axes.size() || inner.op() == Op::Axis || kernel_.is_tile(inner))
      return false;
    if (e.type() == Type::Int || e.free_axes().empty()) return is_costly(e);
    const auto is_leaf = [&](const Expr& part) { return part.is_const() || kernel_.is_tile(part); };
    return e.type() != Type::Bool || is_read(e) || !std::ranges::all_of(e.operands(), is_leaf);
  }

  Expr to_tile(const Expr& e, const std::string& hint, const Hoisting& hoisting) {
    const Expr value = e.type() == Type::Bool ? to_real(e) : e;
    const Expr tile = kernel_.declare_constant(hint, with_last(e.free_axes(), hoisting.lanes), value.type());
    add(assignment(tile, value), hoisting.block);
    return e.type() == Type::Bool ? tile != 0.0 : tile;
  }

  static std::string name_for(const Expr& e) {
    const Exprs reads = collect(e, [](const Expr& part) { return is_read(part) || part.op() == Op::Load; });
    const Exprs axes = e.free_axes();
    if (axes.empty()) return reads.empty() ? "constant" : reads[0].name() + "_value";
    return (reads.empty() ? "term" : reads[0].name()) + "_by_" + axes.back().name();
  }

  Expr hoist(const Expr& root, const Hoisting& hoisting) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      if (e.op() == Op::Axis) return e;
      if (is_worth_hoisting(e, hoisting)) return to_tile(e, name_for(e), hoisting);
      return is_read(e) || e.op() == Op::Load ? hoist_inside(e, hoisting) : Expr();
    });
  }

  /// Keeps an access where it is, and hoists the parts of its address that not all the axes move.
  Expr hoist_inside(const Expr& e, const Hoisting& hoisting) {
    if (e.op() == Op::ToReal || e.op() == Op::Intrinsic) return e.with({hoist_inside(e[0], hoisting)});
    if (e.op() == Op::Mul) return e.with({hoist_inside(e[0], hoisting), hoist_inside(e[1], hoisting)});
    const Expr load = flatten_reads(e, program_);
    if (load.op() != Op::Load) return e;
    Linear rest = Linear::of(load[0]);
    Expr offset = std::exchange(rest.constant, 0);
    while (!rest.terms.empty()) {
      const Exprs axes = rest.terms[0].atom.free_axes();
      const Expr part = rest.take([&](const Linear::Term& term) {
                              return std::ranges::equal(term.atom.free_axes(), axes, &Expr::same);
                            })
                            .to_expr();
      const bool is_base = axes.empty() && !hoisting.axes.empty() && part.op() != Op::Symbol;
      // A run of the lanes takes only a shift, and the printer must see it.
      const bool is_run = part.op() == Op::Div && part[0].same(hoisting.lanes) && part[1].is_const() &&
                          std::has_single_bit(static_cast<uint64_t>(part[1].integer()));
      const bool moves_out = is_base || (!is_run && is_worth_hoisting(part, hoisting));
      offset =
          offset + (moves_out ? to_tile(part, load.name() + (is_base ? "_base" : "_at"), hoisting) : part);
    }
    Expr guard = load[1];
    if (hoisting.lanes.defined() && !guard.depends_on(hoisting.lanes) && !guard.free_axes().empty() &&
        is_costly(guard))
      guard = to_tile(select(guard, 1, 0), load.name() + "_holds", hoisting) != 0;
    return load.with({simplify(offset), guard});
  }

  TileKernel& kernel_;
  const Program& program_;
};

}  // namespace

void lay_out_tiles(TileKernel& kernel) {
  if (kernel.lanes != Lanes::Rows) return;
  std::map<std::string, size_t> places;
  for (const Tile& tile : kernel.tiles) {
    const Exprs& axes = tile.axes();
    const auto row = std::ranges::find_if(axes, [&](const Expr& axis) { return axis.same(kernel.row); });
    if (row != axes.end()) places[tile.name()] = row - axes.begin();
  }
  const Rule turn = [&](const Expr& e) -> Expr {
    if (e.op() != Op::Read || !places.contains(e.name())) return {};
    Exprs indices = e.operands();
    const auto row = indices.begin() + static_cast<ptrdiff_t>(places.at(e.name()));
    std::rotate(row, row + 1, indices.end());
    return e.with(indices);
  };
  for (Tile& tile : kernel.tiles) tile.element = rewrite(tile.element, {}, turn);
  rewrite_all(kernel.body, [&](const Expr& e) { return rewrite(e, {}, turn); });
}

void vectorize(TileKernel& kernel, const Program& program) {
  for (GridAxis& axis : kernel.grid) axis.extent = flatten_reads(axis.extent, program);
  Vectorizer(kernel, program).vectorize(kernel.body);
}

}  // namespace attnc::cpu
