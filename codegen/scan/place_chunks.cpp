#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/groups.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/codegen/scan/passes.h"
#include "attnc/codegen/schedule/scans.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {
namespace {

bool runs_along(const FuncDecl& func, const Expr& axis) { return contains(free_axes(func.indices), axis); }

/// An index without the test that drops the steps past the end.
const Expr& untested(const Expr& index) { return index.op() == Op::Select ? index[1] : index; }

/// `value`, which stands for the element that `func` defines, at the element that `read` takes. The two agree
/// on the axes `shared`.
Expr as_read(const Expr& value, const FuncDecl& func, const Expr& read, const Exprs& shared) {
  ExprMap<Expr> position;
  for (size_t n = 0; n < func.indices.size(); ++n) {
    const Expr& index = untested(func.indices[n]);
    if (const Exprs own = subtract(index.free_axes(), shared); !own.empty())
      position[own.back()] = simplify(read[n] - (index - own.back()));
  }
  return simplify(substitute(value, position));
}

/// Places the funcs that belong to the chunks of one scan.
class ChunkPlacer {
 public:
  ChunkPlacer(FuncDecl scan, Algorithm& algorithm)
      : scan_(std::move(scan)),
        algorithm_(algorithm),
        written_(algorithm),
        time_(scan_.indices[0]),
        heads_(scan_.indices.begin() + 1, scan_.indices.end() - 2),
        chunk_(scan_.is_backward ? axes_of_a_vector()[0] : time_) {}

  /// What costs less to compute than to fetch goes into its readers.
  void for_stages() && {
    for (FuncDecl& func : algorithm_.funcs) {
      func.value = redirected(func.value, heads_);
      if (func.placement == Placement::Operand && runs_along(func, chunk_) && is_cheap(func))
        stand_ins_[func.name] = {func, func.value};
    }
  }

  /// What the loop reads becomes a local, and is stored too only if something outside reads it.
  void for_loop() && {
    if (scan_.is_backward) adopt_readers();
    Names names(algorithm_);
    algorithm_.funcs.clear();
    const Exprs shared = unite(heads_, {time_});
    for (FuncDecl func : written_.funcs) {
      if (scan_.is_backward && func.value.op() == Op::Read && func.value.name() == scan_.name)
        copies_of_state_[func.name] = func.element();
      if (!is_in_loop(func)) {
        algorithm_.funcs.push_back(std::move(func));
        continue;
      }
      FuncDecl moved = func;
      if (func.placement != Placement::Scan) {
        for (Expr& index : moved.indices) index = at_turn(index);
      }
      moved.value = redirected(at_turn(func.value), shared);
      const auto reads_it = [&](const FuncDecl& other) {
        return is_in_loop(other) && other.reads(func.name);
      };
      if (func.placement != Placement::Scan && std::ranges::any_of(written_.funcs, reads_it)) {
        // Locals are computed before the step.
        const bool must_wait = contains(reads_in(moved.value, scan_.name), scan_.element());
        if (!must_wait) moved.value = add_local(names.fresh(func.name + "_local"), moved);
        stand_ins_[func.name] = {moved, moved.value};
      }
      algorithm_.funcs.push_back(func.is_backward == scan_.is_backward ? std::move(moved) : std::move(func));
    }
  }

 private:
  struct StandIn {
    FuncDecl func;
    Expr value;
  };

  /// A backward scan always reads a vector that has the forward one's chunks, and their steps.
  Exprs axes_of_a_vector() const {
    const auto is_operand = [&](const FuncDecl& func) {
      return func.placement == Placement::Operand && !func.is_padded && scan_.reads(func.name);
    };
    return subtract(free_axes(std::ranges::find_if(written_.funcs, is_operand)->indices), heads_);
  }

  /// Gives the loop each gradient that follows from one token and one head of what it has in tiles.
  void adopt_readers() {
    // The loop's own funcs, and those that cannot run before it.
    std::vector<const FuncDecl*> late;
    bool has_passed = false;
    for (FuncDecl& func : written_.funcs) {
      const auto is_read = [&](const FuncDecl* source) { return func.reads(source->name); };
      const bool waits = std::ranges::any_of(late, is_read);
      if (const std::optional<FuncDecl> moved = waits ? by_chunks(func) : std::nullopt) {
        const auto is_at_hand = [&](const FuncDecl* source) {
          return !is_read(source) || (is_in_loop(*source) && reads_own_chunk(*moved, *source));
        };
        if (std::ranges::all_of(late, is_at_hand)) func = *moved;
      }
      has_passed = has_passed || func.name == scan_.name;
      if (func.is_backward && (waits || has_passed || is_in_loop(func))) late.push_back(&func);
    }
  }

  /// A func of the tokens and the heads, as a definition for each step of each chunk.
  std::optional<FuncDecl> by_chunks(const FuncDecl& func) const {
    const Expr step = axes_of_a_vector().end()[-2];
    const Exprs axes = free_axes(func.indices);
    const Exprs tokens = long_axes(subtract(axes, heads_), written_);
    const auto is_astray = [&](const Expr& e) {
      return e.same(step) || (is_reduction(e.op()) && !fits_in_tile(e));
    };
    if (is_in_loop(func) || func.placement == Placement::Scan || func.sorts() || tokens.size() != 1 ||
        !subtract(heads_, axes).empty() || contains(axes, step) || any_node(func.value, is_astray) ||
        !simplify(ceil_div(max(tokens[0].extent(), 0), step.extent())).same(chunk_.extent()))
      return std::nullopt;
    const Expr token = chunk_ * step.extent() + step;
    FuncDecl moved =
        defined_at(func, tokens[0], token, simplify(substitute(func.value, {{tokens[0], token}})));
    moved.is_padded = func.is_padded && !func.is_total();
    return moved;
  }

  /// Whether `reader` takes only elements that `source` defines for the same head and the same chunk.
  bool reads_own_chunk(const FuncDecl& reader, const FuncDecl& source) const {
    const Exprs shared = unite(heads_, {time_});
    return std::ranges::all_of(reads_in(at_turn(reader.value), source.name), [&](const Expr& read) {
      for (size_t n = 0; n < source.indices.size(); ++n) {
        const Expr index = at_turn(untested(source.indices[n]));
        const Exprs own = subtract(index.free_axes(), shared);
        const Expr position = simplify(read[n] - (own.empty() ? index : index - own.back()));
        const Expr size = own.empty() ? 1 : own.back().extent();
        if (!intersect(position.free_axes(), shared).empty() ||
            !simplify(0 <= position && position < size).is(true))
          return false;
      }
      return true;
    });
  }

  Expr at_turn(const Expr& e) const {
    return scan_.is_backward ? simplify(substitute(e, {{chunk_, time_.extent() - 1 - time_}})) : e;
  }

  bool is_in_loop(const FuncDecl& func) const {
    return (runs_along(func, chunk_) || runs_along(func, time_)) &&
           (func.is_backward == scan_.is_backward || func.placement == Placement::Operand);
  }

  /// A copy of a tensor, or a product that only the stages between the scans read.
  bool is_cheap(const FuncDecl& func) const {
    const InputDecl* source = func.value.op() == Op::Read ? written_.find_input(func.value.name()) : nullptr;
    if (source != nullptr && source->dtype == func.dtype) return true;
    const auto is_sequential = [&](const FuncDecl& other) {
      return other.reads(func.name) && scan_read_by(other, written_) != nullptr;
    };
    return func.dtype == written_.real_type() && std::ranges::none_of(written_.funcs, is_sequential) &&
           !any_node(func.value, [](const Expr& e) { return is_reduction(e.op()); });
  }

  Expr redirected(const Expr& root, const Exprs& shared) const {
    return simplify(rewrite(root, {}, [&](const Expr& e) -> Expr {
      if (e.op() != Op::Read) return {};
      // A chunk takes the gradient of the state that leaves it from its own place, and that of the one that
      // enters from the place before. The loop has both.
      if (const auto copy = copies_of_state_.find(e.name()); copy != copies_of_state_.end()) {
        const bool is_own = e.same(copy->second) && e.depends_on(time_);
        return is_own ? simplify(substitute(scan_.element(), {{time_, time_ - 1}})) : scan_.element();
      }
      const auto found = stand_ins_.find(e.name());
      return found == stand_ins_.end() ? Expr() : as_read(found->second.value, found->second.func, e, shared);
    }));
  }

  /// Gives a read of a new local that holds what `func` defines.
  Expr add_local(std::string name, const FuncDecl& func) {
    FuncDecl local{.name = std::move(name),
                   .placement = Placement::Local,
                   .dtype = written_.real_type(),
                   .indices = unite(heads_, {time_}),
                   .value = func.value,
                   .is_backward = scan_.is_backward,
                   .is_padded = false};
    for (const Expr& index : func.indices) local.indices = unite(local.indices, untested(index).free_axes());
    for (const Expr& axis : local.indices) local.shape.push_back(room_for(axis, written_));
    return algorithm_.funcs.emplace_back(std::move(local)).element();
  }

  const FuncDecl scan_;
  Algorithm& algorithm_;
  /// The funcs before any has moved.
  Algorithm written_;
  Expr time_;
  /// The state's axes but the two of its matrix.
  Exprs heads_;
  /// The axis along which the funcs lie, which a backward scan takes from the end.
  Expr chunk_;
  std::map<std::string, StandIn> stand_ins_;
  /// The element that each func defines, where that is the state's gradient.
  std::map<std::string, Expr> copies_of_state_;
};

}  // namespace

Algorithm place_chunks(Algorithm algorithm, const Machine& machine) {
  std::vector<std::string> scans;
  for (const FuncDecl& func : algorithm.funcs) {
    if (is_chunked(func)) scans.push_back(func.name);
  }
  // A backward scan goes first, since it computes some of the forward one's funcs again.
  for (const std::string& name : scans | std::views::reverse) {
    ChunkPlacer placer(*algorithm.find_func(name), algorithm);
    machine.gpu ? std::move(placer).for_stages() : std::move(placer).for_loop();
  }
  algorithm.funcs = in_order(std::move(algorithm.funcs));
  return algorithm;
}

}  // namespace attnc::scan
