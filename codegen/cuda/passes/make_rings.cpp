#include <algorithm>
#include <map>
#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"

namespace attnc::cuda {
namespace {

/// Who writes a tile, and who reads it.
using Route = std::pair<Part, std::optional<Part>>;

int count_statements(const Block& block, const std::function<bool(const Statement&)>& matches) {
  int count = 0;
  walk(block,
       [&](const Statement& statement) { count += statement.is<Assign>() && matches(statement) ? 1 : 0; });
  return count;
}

/// The tiles that a block's own statements hand from one role to another.
std::map<std::string, Route> handed_over(const Block& block, const BlockKernel& kernel) {
  // What the consumers also write, they copy for themselves.
  const auto is_only_copied = [&](const std::string& tile) {
    return count_statements(kernel.body, [&](const Statement& other) {
             return !other.is<Copy>() && writes_of(other).contains(tile);
           }) == 0;
  };
  std::map<std::string, Route> routes;
  for (const Statement& statement : block) {
    if (const auto* copy = statement.as<Copy>()) {
      if (copy->target.op() == Op::Load) routes[copy->value.name()] = {Part::Consumer, Part::Courier};
      if (kernel.is_shared(copy->target) && is_only_copied(copy->target.name()))
        routes[copy->target.name()] = {Part::Producer, Part::Consumer};
    } else if (const auto* let = statement.as<Let>();
               let != nullptr && is_intrinsic(let->value, Intrinsic::OfFirstLane)) {
      routes[let->value[0].name()] = {Part::Producer, std::nullopt};
    }
  }
  return routes;
}

/// Gives the converter each map that turns tiles which only it reads into an operand which only dots read.
/// The courier of a backward pass leaves no warps for that.
void route_conversions(const Block& block, std::map<std::string, Route>& routes, const BlockKernel& kernel) {
  if (count_statements(kernel.body, [](const Statement& any) {
        return any.is<Copy>() && !any.as<Copy>()->adds.is(false);
      }) > 0)
    return;
  for (const Statement& statement : block) {
    if (!statement.is<Map>() || !kernel.is_flat(statement) || !kernel.is_shared(statement.assign()->target))
      continue;
    const std::string& operand = statement.assign()->target.name();
    const Exprs sources =
        collect(statement.assign()->value, [&](const Expr& e) { return kernel.is_tile(e); });
    const auto is_its_own = [&](const Expr& source) {
      const auto is_elsewhere = [&](const Statement& other) {
        return reads_of(other).contains(source.name()) && !writes_of(other).contains(operand);
      };
      return routes.contains(source.name()) && count_statements(kernel.body, is_elsewhere) == 0;
    };
    const auto is_not_a_dot = [&](const Statement& other) {
      return reads_of(other).contains(operand) && !other.is<Dot>();
    };
    if (sources.empty() || !std::ranges::all_of(sources, is_its_own) ||
        count_statements(kernel.body, is_not_a_dot) > 0)
      continue;
    for (const Expr& source : sources) routes[source.name()].second = Part::Converter;
    routes[operand] = {Part::Converter, Part::Consumer};
  }
}

class RingMaker {
 public:
  explicit RingMaker(BlockKernel& kernel) : kernel_(kernel) {}

  /// `is_step` says that the block runs more than once a task.
  void find_rings(const Block& block, bool is_step) {
    for (const Statement& statement : block) {
      if (const Block* body = statement.body()) find_rings(*body, is_step || statement.is<Loop>());
    }
    std::map<std::string, Route> routes = handed_over(block, kernel_);
    route_conversions(block, routes, kernel_);
    const bool converts =
        std::ranges::any_of(routes, [](const auto& entry) { return entry.second.first == Part::Converter; });
    // The vectors of a step, such as its rows' statistics, travel together.
    std::optional<size_t> vectors;
    for (const auto& [name, route] : routes) {
      if (kernel_.ring_of(name) != nullptr) continue;
      Tile& tile = *kernel_.find(name);
      const bool is_vector = route == Route{Part::Producer, Part::Consumer} && tile.axes().size() == 1;
      if (!is_vector || !vectors) {
        if (is_vector) vectors = kernel_.rings.size();
        kernel_.rings.push_back({kernel_.names.fresh(name + "_ring"),
                                 is_vector && is_step && !converts ? Part::Fetcher : route.first,
                                 route.second, buffers_for(name, route, is_step)});
      }
      Ring& ring = is_vector && vectors ? kernel_.rings[*vectors] : kernel_.rings.back();
      ring.tiles.insert(name);
      ring.needs_fence = route.first != Part::Producer;
      tile.buffers = ring.buffers;
    }
  }

  /// Brackets the writes of each ring's tiles, and then their reads, with that side's moves.
  void hand_over(Block& block) {
    for (Statement& statement : block) {
      if (Block* body = statement.body()) hand_over(*body);
    }
    for (Ring& ring : kernel_.rings) {
      const auto writes = [&](const Statement& statement) {
        return overlap(writes_of(statement), ring.tiles);
      };
      const auto fills = [&](const Statement& statement) {
        return statement.is<Assign>() && writes(statement);
      };
      const auto first_write = std::ranges::find_if(block, fills);
      if (first_write == block.end()) continue;
      const auto after_writes = std::find_if(block.rbegin(), block.rend(), fills).base();
      const auto [first_read, after_reads] =
          reads_between(first_write, std::find_if(after_writes, block.end(), writes), ring);
      const std::pair<ptrdiff_t, Handover::Kind> moves[] = {
          {first_write - block.begin(), Handover::Kind::Acquire},
          {after_writes - block.begin(), Handover::Kind::Commit},
          {first_read - block.begin(), Handover::Kind::Wait},
          {after_reads - block.begin(), Handover::Kind::Release}};
      insert_moves(block, moves, ring);
    }
  }

  /// Points each access to a ring's tile at the buffer where its side stands, and notes who must fence.
  void pick_buffers(Statement& statement) {
    const Assign* assign = statement.assign();
    for (Expr* e : statement.expressions()) {
      const Intrinsic side =
          assign != nullptr && e == &assign->target ? Intrinsic::BufferToFill : Intrinsic::BufferToRead;
      *e = rewrite(*e, {}, [&](const Expr& access) -> Expr {
        const Ring* ring = access.op() == Op::Read ? kernel_.ring_of(access.name()) : nullptr;
        if (ring == nullptr || ring->buffers == 1) return {};
        Exprs indices = access.operands();
        indices.insert(indices.begin(), intrinsic(side, {symbol(ring->name)}, Type::Int));
        return access.with(indices);
      });
    }
    if (auto* copy = statement.as<Copy>();
        copy != nullptr && kernel_.ring_of(tile_in(*copy).name()) != nullptr) {
      Ring& ring = *kernel_.ring_of(tile_in(*copy).name());
      copy->ring = ring.name;
      ring.has_async_copies |= copy->engine == Copy::Engine::Async;
      ring.needs_fence |= ring.reader == Part::Consumer && copy->engine != Copy::Engine::Bulk &&
                          kernel_.tile_of(copy->target).axes().size() > 1 &&
                          !kernel_.biases.contains(copy->target.name());
      ring.fences_reads |= ring.writer == Part::Producer && copy->engine == Copy::Engine::Bulk &&
                           count_statements(kernel_.body, [&](const Statement& other) {
                             return !other.is<Dot>() && overlap(reads_of(other), ring.tiles);
                           }) > 0;
    }
  }

 private:
  int64_t buffers_for(const std::string& tile, const Route& route, bool is_step) const {
    // A step reads its bias briefly, so even one buffer is refilled long before the next step needs it.
    if (kernel_.biases.contains(tile) && kernel_.find(tile)->axes().size() > 1)
      return std::min(kernel_.stages, kernel_.bias_buffers);
    if (route.second == Part::Courier) return is_step ? 2 : 1;
    return !route.second ? 2 : is_step ? kernel_.stages : kernel_.task_buffers;
  }

  /// A dot that runs in the background reads its operands until it has been waited for.
  static std::pair<Block::iterator, Block::iterator> reads_between(Block::iterator begin, Block::iterator end,
                                                                   const Ring& ring) {
    std::optional<Block::iterator> first;
    auto after = end;
    NameSet running;
    for (auto at = begin; at != end; ++at) {
      const bool reads = overlap(reads_of(*at), ring.tiles);
      const auto* sync = at->as<Sync>();
      if (reads && at->is<Dot>()) running.insert(at->assign()->target.name());
      if (reads && !first) first = at;
      if (reads || (sync != nullptr && sync->subject.defined() && running.erase(sync->subject.name()) > 0))
        after = at + 1;
    }
    return {first.value_or(end), after};
  }

  static void insert_moves(Block& block, std::span<const std::pair<ptrdiff_t, Handover::Kind>> moves,
                           const Ring& ring) {
    Block bracketed;
    for (ptrdiff_t n = 0; n <= std::ssize(block); ++n) {
      for (const auto& [place, kind] : moves) {
        if (place == n) bracketed.emplace_back(Handover{kind, ring.name});
      }
      if (n < std::ssize(block)) bracketed.push_back(std::move(block[static_cast<size_t>(n)]));
    }
    block = std::move(bracketed);
  }

  BlockKernel& kernel_;
};

}  // namespace

void make_rings(BlockKernel& kernel) {
  if (!kernel.strategy.has_roles) return;
  RingMaker maker(kernel);
  maker.find_rings(kernel.body, false);
  maker.hand_over(kernel.body);
  walk(kernel.body, [&](Statement& statement) { maker.pick_buffers(statement); });
}

}  // namespace attnc::cuda
