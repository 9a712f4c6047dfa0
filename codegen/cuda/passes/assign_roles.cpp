#include <algorithm>
#include <map>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/resources.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

bool sets_integer(const Statement& statement, const BlockKernel& kernel) {
  if (!statement.is<Map>()) return statement.is<Let>();
  const Expr& target = statement.assign()->target;
  return kernel.in_registers(target) && target.operands().empty() && target.type() == Type::Int;
}

bool is_for(Part part, const Statement& statement, const BlockKernel& kernel) {
  if (const auto* move = statement.as<Handover>()) {
    const Ring& ring = *std::ranges::find(kernel.rings, move->ring, &Ring::name);
    return move->kind == Handover::Kind::Acquire || move->kind == Handover::Kind::Commit
               ? part == ring.writer
               : part == ring.reader.value_or(part);
  }
  if (statement.is<Turn>() || (statement.is<Copy>() && statement.assign()->target.op() == Op::Load))
    return part == Part::Courier;
  if (const Ring* ring = statement.is<Assign>() ? kernel.ring_of(statement.assign()->target.name()) : nullptr)
    return part == ring->writer;
  return part == Part::Consumer || sets_integer(statement, kernel);
}

Block slice(const Block& block, Part part, const BlockKernel& kernel) {
  Block own;
  for (const Statement& statement : block) {
    if (statement.body() == nullptr && !is_for(part, statement, kernel)) continue;
    own.push_back(statement);
    if (Block* body = own.back().body()) *body = slice(*body, part, kernel);
  }
  return own;
}

bool erase_idle(Block& block, const NameSet& read, const BlockKernel& kernel) {
  bool erased = false;
  for (Statement& statement : block) {
    if (Block* body = statement.body()) erased |= erase_idle(*body, read, kernel);
  }
  const auto is_idle = [&](const Statement& statement) {
    if (statement.body() != nullptr) return statement.body()->empty();
    return sets_integer(statement, kernel) && !read.contains(statement.assign()->target.name());
  };
  return std::erase_if(block, is_idle) > 0 || erased;
}

/// The program as one part runs it: every role walks the same tasks and steps, and does its own share of
/// each.
Block program_of(Part part, const BlockKernel& kernel) {
  Block own = slice(kernel.body, part, kernel);
  while (erase_idle(own, reads_of(If{true, own}), kernel)) {
  }
  return own;
}

/// Whether a part needs something that only the consumers compute, such as a test that is a pass over a tile.
bool needs_consumers(const Block& own, const BlockKernel& kernel) {
  const Statement whole = If{true, own};
  NameSet missing = writes_of(If{true, kernel.body});
  for (const std::string& name : writes_of(whole)) missing.erase(name);
  std::erase_if(missing, [&](const std::string& name) { return kernel.ring_of(name) != nullptr; });
  return overlap(reads_of(whole), missing);
}

/// Has each of the courier's warps serve one buffer, so that one's wait for memory does not hold up the next.
void share_deliveries(Block& block, int64_t warps, const BlockKernel& kernel) {
  for (Statement& statement : std::exchange(block, {})) {
    if (Block* body = statement.body()) share_deliveries(*body, warps, kernel);
    const auto* move = statement.as<Handover>();
    if (move == nullptr || move->kind != Handover::Kind::Release || !block.back().is<Copy>()) {
      block.push_back(std::move(statement));
      continue;
    }
    // The ring's wait stands before the copy, and before that may stand its turn.
    const bool is_ordered =
        block.size() > 2 && block.end()[-3].is<Turn>() && block.end()[-3].as<Turn>()->step.defined();
    const auto first = block.end() - (is_ordered ? 3 : 2);
    Block delivery(first, block.end());
    block.erase(first, block.end());
    append(delivery, {Sync{Sync::Kind::AwaitReads}, statement});
    if (is_ordered) delivery.emplace_back(Sync{Sync::Kind::AwaitWrites});
    const Expr buffer = intrinsic(Intrinsic::BufferToRead, {symbol(move->ring)}, Type::Int);
    const Expr is_own = symbol(Names(kernel.names).fresh(move->ring + "_is_own"), Type::Bool);
    const Block by_owner = {Let{{is_own, buffer == kernel.thread / kWarpLanes}}, If{is_own, delivery},
                            If{!is_own, {Handover{Handover::Kind::Skip, move->ring}}}};
    append(block, warps > 1 ? by_owner : delivery);
  }
}

}  // namespace

void assign_roles(BlockKernel& kernel) {
  if (!kernel.strategy.has_roles) return;
  std::map<Part, int64_t> warps = {{Part::Consumer, kernel.warps}};
  for (const Ring& ring : kernel.rings) {
    if (ring.writer == Part::Fetcher) warps[Part::Fetcher] = 1;
    if (ring.writer == Part::Converter) warps[Part::Converter] = 2;
    if (ring.reader == Part::Courier) warps[Part::Courier] = std::max(warps[Part::Courier], ring.buffers);
  }
  bool copies_chunks = false;
  bool can_deliver = true;
  for_each<Copy>(kernel.body, [&](const Copy& copy) {
    if (copy.engine == Copy::Engine::Bulk || copy.ring.empty()) return;
    can_deliver = can_deliver && copy.target.op() != Op::Load;
    copies_chunks = copies_chunks || kernel.tile_of(tile_in(copy)).axes().size() > 1;
  });
  // A producer that copies chunk by chunk takes the warps that are left, in a power of two.
  const int64_t producers = copies_chunks ? std::max<int64_t>(kWarpgroupWarps >> (warps.size() - 1), 1) : 1;
  warps[Part::Producer] = producers;

  std::map<Part, Block> programs;
  for (const auto& [part, count] : warps) {
    programs[part] = program_of(part, kernel);
    if (!can_deliver || (part != Part::Consumer && needs_consumers(programs[part], kernel)))
      kernel.strategy.has_roles = false;
  }
  if (!kernel.strategy.has_roles) return;
  // No copy may outlive the thread that has started it.
  for (auto& [part, program] : programs) {
    if (part != Part::Consumer && any_statement(If{true, program}, is_async))
      program.emplace_back(Sync{Sync::Kind::AwaitCopies});
  }
  if (warps.contains(Part::Courier)) share_deliveries(programs[Part::Courier], warps[Part::Courier], kernel);

  const RegisterShares registers = share_registers(kernel);
  Role helpers{"helpers", kernel.warps, kWarpgroupWarps, {}, registers.helpers};
  int64_t next = kernel.warps;
  int64_t all = kernel.warps;
  for (const auto& [part, name] : {std::pair(Part::Producer, "producer"),
                                   {Part::Fetcher, "fetcher"},
                                   {Part::Courier, "courier"},
                                   {Part::Converter, "converter"}}) {
    if (!warps.contains(part)) continue;
    next = round_up(next, warps[part]);
    helpers.body.emplace_back(Role{name, next, warps[part], std::move(programs[part])});
    next += warps[part];
    all += warps[part];
  }
  kernel.strategy.has_roles = next <= kernel.warps + kWarpgroupWarps;
  for (Ring& ring : kernel.rings) {
    ring.writers = warps[ring.writer];
    ring.readers = !ring.reader ? all : ring.reader == Part::Courier ? 1 : warps[*ring.reader];
  }
  kernel.body = {std::move(helpers), Role{"consumers", 0, kernel.warps, std::move(programs[Part::Consumer]),
                                          registers.consumers}};
}

}  // namespace attnc::cuda
