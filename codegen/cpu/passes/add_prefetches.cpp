#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cpu/passes/passes.h"
#include "attnc/codegen/plan.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::cpu {
namespace {

/// The reads that say where `read` lies.
Exprs lookups_in(const Expr& read) {
  Exprs lookups;
  for (const Expr& index : read.operands()) lookups = unite(lookups, collect(index, is_read));
  return lookups;
}

/// Asking for memory outside a tensor does no harm, so a prefetch needs no guards.
Expr unguarded(const Expr& read) { return Expr::make(Op::Read, read.type(), read.operands(), read.name()); }

class Prefetcher {
 public:
  Prefetcher(TileKernel& kernel, const Program& program, const Loop& loop)
      : kernel_(kernel), program_(program), loop_(loop) {}

  /// With few rows the memory sets the pace, and it delivers most when every tensor flows all the time. So
  /// each dot asks for its share of all that the next step reads.
  void feed_each_dot(Block& body) const {
    std::vector<Dot*> hosts;
    std::vector<Prefetch> wanted;
    NameSet set_later;
    for (Statement& statement : body) {
      if (!hosts.empty()) set_later.merge(writes_of(statement));
      // What a step may skip is asked for only if this step does not.
      if (Block* inner = statement.body()) feed_each_dot(*inner);
      const Assign* assign = statement.assign();
      if (assign == nullptr) continue;
      for (const Expr& read : collect(assign->value, is_read)) add_run(read, wanted);
      Dot* dot = statement.as<Dot>();
      if (dot != nullptr && !dot->lanes.same(loop_.axis) && !dot->lanes.same(kernel_.row))
        hosts.push_back(dot);
    }
    std::erase_if(wanted, [&](const Prefetch& run) { return overlap(names_in(run.first), set_later); });
    const int64_t step = capacity_of(loop_.axis);
    const int64_t share = (step - 1) / std::max<int64_t>(std::ssize(hosts), 1) + 1;
    // A loop of one step has nothing ahead.
    if (wanted.empty() || simplify(loop_.end - loop_.begin <= loop_.step).is(true)) return;
    const Expr ahead = tile_axis(kernel_.names.fresh(loop_.axis.name() + "_ahead"), share, share);
    for (int64_t n = 0; n < std::ssize(hosts); ++n) {
      for (const auto& [first, count] : wanted) {
        const Expr own =
            simplify(substitute(next_step(first), {{loop_.axis, ahead + std::min(n * share, step - share)}}));
        hosts[n]->prefetches.push_back({own, count});
      }
    }
  }

  /// With many rows the first dot is long enough to hide every read that follows it, and then its own next
  /// one.
  void feed_from_first_dot(Block& body) const {
    Dot* first = nullptr;
    Exprs earlier;
    walk(body, [&](Statement& statement) {
      Assign* assign = statement.assign();
      if (assign == nullptr) return;
      if (first != nullptr) {
        for (const Expr& read : streamed_reads(assign->value)) add(*first, read);
        return;
      }
      earlier = unite(earlier, streamed_reads(assign->value));
      if (assign->lanes.same(kernel_.row) && assign->target.depends_on(loop_.axis))
        first = statement.as<Dot>();
    });
    if (first == nullptr) return;
    for (const Expr& read : earlier) add(*first, next_step(read));
  }

  /// Each step of a scan asks for what the same step of the next chunk reads.
  void feed_from_steps(const Block& chunk, Loop& steps) const {
    const auto is_sweep = [](const Statement& statement) { return statement.axes().size() > 1; };
    const auto host = std::ranges::find_if(steps.body, is_sweep);
    if (host == steps.body.end()) return;
    Exprs reads;
    for (const Statement& statement : chunk) {
      if (const Assign* assign = statement.assign())
        reads = unite(reads, collect(assign->value, [&](const Expr& e) {
                        return e.op() == Op::Read && !kernel_.is_tile(e);
                      }));
    }
    for (const Expr& read : reads) {
      const Expr run = contiguous_axis(read, program_);
      if (!run.defined() || run.same(loop_.axis) || !read.depends_on(loop_.axis) || read.number() != 0)
        continue;
      const Expr first = simplify(substitute(next_step(read), {{run, 0}, {loop_.axis, steps.index}}));
      if (first.free_axes().empty()) host->assign()->prefetches.push_back({first, capacity_of(run)});
    }
  }

  /// Where one step of a scan is a chunk of tokens, its dots take turns to ask for the rows of the next
  /// chunk.
  void feed_from_chunk(Block& body) const {
    std::vector<Dot*> hosts;
    Exprs accesses;
    for (Statement& statement : body) {
      if (Dot* dot = statement.as<Dot>();
          dot != nullptr && dot->target.operands().size() == 2 && dot->lanes.same(dot->target[1]))
        hosts.push_back(dot);
      for (const Expr& root : std::as_const(statement).expressions())
        accesses =
            unite(accesses,
                  collect(root, [&](const Expr& e) { return e.op() == Op::Read && !kernel_.is_tile(e); }));
    }
    for (const Expr& access : accesses) {
      const Expr run = contiguous_axis(access, program_, true);
      const Exprs steps = subtract(access.free_axes(), {run});
      if (!run.defined() || steps.size() != 1 ||
          !any_node(access, [&](const Expr& e) { return e.same(loop_.index); }))
        continue;
      const auto load = [&](const Dot* dot) {
        return capacity_of(dot->target[0]) == capacity_of(steps[0]) ? dot->prefetches.size() : SIZE_MAX;
      };
      const auto host = std::ranges::min_element(hosts, {}, load);
      if (host == hosts.end() || load(*host) == SIZE_MAX) continue;
      const ExprMap<Expr> ahead = {{run, 0}, {steps[0], (*host)->target[0]}, {loop_.index, loop_.index + 1}};
      (*host)->prefetches.push_back({simplify(substitute(unguarded(access), ahead)), capacity_of(run)});
    }
  }

 private:
  /// Notes the run that `read` takes from a tensor at each streamed position, if it takes one. Neighbours in
  /// the run may share an element, as they do a byte or a scale.
  void add_run(const Expr& read, std::vector<Prefetch>& runs) const {
    if (kernel_.is_tile(read) || read.number() != 0 || !read.depends_on(loop_.axis) ||
        read.depends_on(kernel_.row))
      return;
    const Expr& place = read.operands().back();
    const bool is_shared = place.op() == Op::Div && place[0].op() == Op::Axis && place[1].is_const();
    const Expr whole = is_shared ? substitute(read, {{place, place[0]}}) : read;
    const Expr run = contiguous_axis(whole, program_);
    if (!run.defined() || run.same(loop_.axis) || !run.extent().is_const()) return;
    const Expr first = simplify(substitute(read, {{run, 0}}));
    const int64_t count = (capacity_of(run) - 1) / (is_shared ? place[1].integer() : 1) + 1;
    const auto known = std::ranges::find_if(runs, [&](const Prefetch& own) { return own.first.same(first); });
    if (known == runs.end()) return runs.push_back({first, count});
    known->count = std::max(known->count, count);
  }

  /// The reads of one contiguous run at each streamed position.
  Exprs streamed_reads(const Expr& value) const {
    Exprs reads;
    for (const Expr& read : collect(value, is_read)) add_unique(reads, unguarded(read));
    std::erase_if(reads, [&](const Expr& read) {
      if (kernel_.is_tile(read) || !read.depends_on(loop_.axis)) return true;
      const Expr run = contiguous_axis(read, program_);
      // A bias beside a tile of keys has its runs along the rows.
      if (read.depends_on(kernel_.row)) return kernel_.lanes != Lanes::Rows || !run.same(kernel_.row);
      return !run.defined() || run.same(loop_.axis) || !run.extent().is_const();
    });
    return reads;
  }

  void add(Dot& dot, const Expr& read) const {
    const Expr run = contiguous_axis(read, program_);
    const Expr first = simplify(substitute(read, {{run, 0}}));
    const auto is_it = [&](const Prefetch& own) { return own.first.same(first); };
    if (subtract(first.free_axes(), unite(dot.target.free_axes(), dot.over)).empty() &&
        std::ranges::none_of(dot.prefetches, is_it))
      dot.prefetches.push_back({first, capacity_of(run)});
  }

  /// `e` without the scalars that each step works out from its index, as it does a place in an image.
  /// inline_lets() would also rewrite the extent of the step's axis, which would then be another axis.
  Expr spelt_out(const Expr& e) const {
    return rewrite(e, [&](const Expr& part) -> Expr {
      if (part.op() == Op::Axis) return part;
      for (const Statement& statement : loop_.body) {
        const Let* let = statement.as<Let>();
        if (let != nullptr && let->target.same(part) && !any_node(let->value, is_read))
          return spelt_out(let->value);
      }
      return {};
    });
  }

  /// The element that stands to the next step as `read` does to this one. Asking for memory outside a tensor
  /// does no harm, but looking up where it lies would, so lookups stop at the last that the loop makes.
  Expr next_step(const Expr& own) const {
    const Expr read = spelt_out(own);
    const Exprs lookups = lookups_in(read);
    const Expr within = contains(free_axes(lookups), loop_.axis) ? loop_.axis : 0;
    Expr ahead = loop_.index + within + (loop_.backwards ? -loop_.step : loop_.step);
    if (!lookups.empty()) {
      ahead =
          loop_.backwards ? max(ahead, loop_.begin) : min(ahead, within.is(0) ? loop_.last() : loop_.end - 1);
    }
    return simplify(substitute(read, {{loop_.index, ahead - within}}));
  }

  TileKernel& kernel_;
  const Program& program_;
  const Loop& loop_;
};

/// A dot that broadcasts many rows straight from a tensor asks for those a few register blocks ahead.
void feed_tall_dot(Dot& dot, const TileKernel& kernel, const Program& program) {
  const Expr& left = dot.left();
  if (dot.lanes.same(kernel.row) || dot.lanes.same(dot.over[0]) || !is_read(left) || kernel.is_tile(left) ||
      left.number() != 0 || !left.depends_on(kernel.row) || capacity_of(kernel.row) <= kFewRows ||
      !contiguous_axis(left, program).same(dot.over[0]) || contains(free_axes(lookups_in(left)), kernel.row))
    return;
  const Expr first = simplify(substitute(left, {{dot.over[0], 0}, {kernel.row, kernel.row + kFewRows}}));
  dot.prefetches.push_back({first, capacity_of(dot.over[0])});
}

}  // namespace

void add_prefetches(TileKernel& kernel, const Program& program) {
  if (kernel.lanes == Lanes::Width)
    for_each<Dot>(kernel.body, [&](Dot& dot) { feed_tall_dot(dot, kernel, program); });
  walk(kernel.body, [&](Statement& statement) {
    auto* loop = std::get_if<Loop>(&statement);
    if (loop == nullptr || !loop->axis.defined()) return;
    const Prefetcher prefetcher(kernel, program, *loop);
    if (loop->step == 1 &&
        !any_statement(statement, [&](const Statement& own) { return contains(own.axes(), loop->axis); }))
      return prefetcher.feed_from_chunk(loop->body);
    if (auto* steps = loop->body.empty() ? nullptr : std::get_if<Loop>(&loop->body.back()))
      return prefetcher.feed_from_steps(loop->body, *steps);
    if (kernel.lanes == Lanes::Rows) return prefetcher.feed_from_first_dot(loop->body);
    prefetcher.feed_each_dot(loop->body);
  });
}

}  // namespace attnc::cpu
