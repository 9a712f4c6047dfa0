#include "attnc/codegen/tile/tile_sort.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

constexpr int64_t kShortestChunk = 256;
/// Each chunk has a counter for every key. This many for each position is what they may take in all.
constexpr int64_t kCountersPerPosition = 2;

class SortTiler {
 public:
  SortTiler(const Plan& plan, size_t place, Program& program)
      : stage_(plan.pipeline.stages[place]),
        place_(place),
        program_(program),
        width_(plan.machine.gpu ? 32 : 1),
        starts_(*program.algorithm.find_func(stage_.stores[0].target.name())),
        keys_(starts_.shape.back()) {
    outer_ = stage_.stores[0].target.operands();
    outer_.pop_back();
    const Expr& room = starts_.domain.high;
    chunks_ = simplify(clamp(min(room * kCountersPerPosition / keys_, room / kShortestChunk), 1,
                             int64_t{2} * plan.machine.cores));
    counters_ = add_buffer("_counters", {chunks_, keys_});
    total_ = add_buffer("_total", {});
  }

  void tile() {
    add_kernel("count_", "chunk", chunks_, [&](const Expr& chunk) {
      across(keys_,
             [&](const Expr& key, const Expr& is_own) { put(at(counters_, {chunk, key}), 0, is_own); });
      for_positions(chunk, [&](const Expr& key, const Expr& is_listed, const Expr&) {
        claim(at(counters_, {chunk, key}), select(is_listed, 1, 0));
      });
    });
    add_kernel("join_", "key", keys_, [&](const Expr& key) {
      accumulate(at(starts_.name, {key}), chunks_,
                 [&](const Expr& chunk) { return at(counters_, {chunk, key}); });
    });
    add_kernel("place_", "", 1, [&](const Expr&) {
      accumulate(at(total_, {}), keys_, [&](const Expr& key) { return at(starts_.name, {key}); });
    });
    if (stage_.stores.size() == 1) return;
    add_kernel("sort_", "chunk", chunks_, [&](const Expr& chunk) {
      for_positions(chunk, [&](const Expr& key, const Expr& is_listed, const Expr& position) {
        const Expr rank = claim(at(counters_, {chunk, key}), select(is_listed, 1, 0));
        put(at(stage_.stores[1].target.name(), {at(starts_.name, {key}) + rank}), position, is_listed);
      });
    });
  }

 private:
  using Visitor = std::function<void(const Expr& position, const Expr& is_own)>;
  using KeyVisitor = std::function<void(const Expr& key, const Expr& is_listed, const Expr& position)>;

  std::string add_buffer(const std::string& suffix, const Exprs& inner) {
    Exprs shape(starts_.shape.begin(), starts_.shape.end() - 1);
    shape.insert(shape.end(), inner.begin(), inner.end());
    const std::string name = program_.names.fresh(starts_.name + suffix);
    program_.buffers.push_back({name, Buffer::Role::Workspace, DType::I64, shape});
    return name;
  }

  Expr here(const Expr& e) const { return simplify(substitute(e, positions_)); }

  Expr at(const std::string& buffer, const Exprs& inner) const {
    Exprs indices = outer_;
    indices.insert(indices.end(), inner.begin(), inner.end());
    return here(Expr::make(Op::Read, Type::Int, indices, buffer));
  }

  Expr grid_axis(const std::string& hint, const Expr& extent) {
    if (extent.is(1)) return 0;
    const GridAxis axis{natural(kernel_.names.fresh(hint)), here(extent),
                        limits(extent, program_.algorithm).high};
    return kernel_.grid.emplace_back(axis).index;
  }

  void add_kernel(const std::string& verb, const std::string& task, const Expr& tasks,
                  const std::function<void(const Expr&)>& fill) {
    kernel_ = {.stage = place_, .real = program_.algorithm.real_type(), .names = program_.names};
    kernel_.lane = width_ == 1 ? Expr(0) : natural(kernel_.names.fresh("lane"));
    block_ = &kernel_.body;
    positions_.clear();
    for (const Expr& axis : outer_) positions_[axis] = grid_axis(axis.name(), axis.extent());
    fill(grid_axis(task, tasks));
    kernel_.name = program_.names.fresh(verb + starts_.name);
    program_.kernels.push_back(std::move(kernel_));
  }

  Expr let(const std::string& hint, const Expr& value) {
    Expr simple = simplify(value);
    if (simple.is_const() || simple.op() == Op::Symbol) return simple;
    Expr name = natural(kernel_.names.fresh(hint));
    block_->emplace_back(Let{{name, simple}});
    return name;
  }

  void put(const Expr& target, const Expr& value, const Expr& where) {
    const Statement store = Map{{target, value}};
    const Expr condition = simplify(where);
    block_->push_back(condition.is(true) ? store : If{condition, {store}});
  }

  Expr claim(const Expr& counter, const Expr& amount) {
    Expr before = natural(kernel_.names.fresh("before"));
    block_->emplace_back(Claim{{counter, simplify(amount)}, before});
    return before;
  }

  void loop(const Expr& begin, const Expr& end, int64_t step, const std::function<void(const Expr&)>& fill) {
    Loop steps{natural(kernel_.names.fresh("turn")), simplify(begin), simplify(end), step};
    Block* outer = std::exchange(block_, &steps.body);
    fill(steps.index);
    block_ = outer;
    block_->emplace_back(std::move(steps));
  }

  /// Deals the positions up to `end` to the lanes. All of them take every step, so those past the end repeat
  /// the last position, which is not their own.
  void across(const Expr& end, const Visitor& visit, const Expr& begin = 0) {
    loop(begin, end, width_, [&](const Expr& first) {
      if (width_ == 1) return visit(first, true);
      visit(let("own", min(first + kernel_.lane, end - 1)), first + kernel_.lane < end);
    });
  }

  /// Replaces each of `count` elements by the sum of those before it, and leaves the sum of all in `total`.
  void accumulate(const Expr& total, const Expr& count, const std::function<Expr(const Expr&)>& element) {
    put(total, 0, kernel_.lane == 0);
    across(count, [&](const Expr& n, const Expr& is_own) {
      put(element(n), claim(total, select(is_own, element(n), 0)), is_own);
    });
  }

  void for_positions(const Expr& chunk, const KeyVisitor& visit) {
    const auto& [target, key] = stage_.stores[0];
    for_axes(subtract(free_axes({target, key}), outer_), chunk, [&](const Expr& is_own) {
      // The last key has no list.
      const Expr own = let("key", select(here(key) < 0, keys_ - 1, here(key)));
      visit(own, is_own && own < keys_ - 1, here(target.operands().back()));
    });
  }

  /// Axes that shape later ones are plain loops, and the lanes share out the rest. The chunk cuts the first
  /// loop.
  void for_axes(const Exprs& axes, const Expr& chunk, const std::function<void(const Expr&)>& visit) {
    const bool is_ragged = std::ranges::any_of(
        axes, [&](const Expr& axis) { return !intersect(axis.extent().free_axes(), axes).empty(); });
    Exprs extents;
    for (const Expr& axis : axes | std::views::take(is_ragged ? 1 : axes.size()))
      extents.push_back(let(axis.name() + "_count", max(here(axis.extent()), 0)));
    Expr begin = 0;
    Expr end = product_of(extents, Type::Int);
    if (chunk.defined()) {
      const Expr length = let("length", ceil_div(end, chunks_));
      begin = chunk * length;
      end = let("end", min(begin + length, end));
    }
    if (is_ragged) {
      return loop(begin, end, 1, [&](const Expr& position) {
        positions_[axes[0]] = position;
        for_axes({axes.begin() + 1, axes.end()}, {}, visit);
      });
    }
    const auto visit_digits = [&](Expr position, const Expr& is_own) {
      for (size_t n = axes.size(); n-- > 0;) {
        positions_[axes[n]] = let(axes[n].name(), n == 0 ? position : position % extents[n]);
        position = position / extents[n];
      }
      visit(is_own);
    };
    across(end, visit_digits, begin);
  }

  const Stage& stage_;
  size_t place_;
  Program& program_;
  /// The lanes of a task.
  int64_t width_;
  const FuncDecl& starts_;
  Expr keys_;
  /// The axes along which each position has a sort of its own.
  Exprs outer_;
  Expr chunks_;
  std::string counters_;
  std::string total_;

  TileKernel kernel_;
  Block* block_ = nullptr;
  ExprMap<Expr> positions_;
};

}  // namespace

void tile_sort(const Plan& plan, size_t place, Program& program) { SortTiler(plan, place, program).tile(); }

}  // namespace attnc
