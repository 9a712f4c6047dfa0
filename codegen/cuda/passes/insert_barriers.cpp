#include <algorithm>
#include <map>
#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"

namespace attnc::cuda {
namespace {

/// What may have happened to tiles in shared memory since the last barrier.
struct Hazards {
  NameSet read;
  NameSet written;
  /// Those that a copy is still on its way to.
  NameSet awaited;

  bool operator==(const Hazards&) const = default;

  void add(Hazards other) {
    read.merge(other.read);
    written.merge(other.written);
    awaited.merge(other.awaited);
  }

  void pass(const Sync& sync) {
    if (sync.kind == Sync::Kind::Barrier || sync.kind == Sync::Kind::Exchange) read = written = {};
    if (sync.kind == Sync::Kind::Meeting) read = {};
    // A pipeline's first group of copies takes in those that were started before it.
    if (sync.kind == Sync::Kind::AwaitCopies) written.merge(std::exchange(awaited, {}));
  }
};

class Synchroniser {
 public:
  explicit Synchroniser(const BlockKernel& kernel) : kernel_(kernel) {
    if (!kernel.has_warpgroup_dots) return;
    for_each<Dot>(kernel.body,
                  [&](const Dot& dot) { operands_[dot.target.name()].merge(watched(reads_of(dot))); });
  }

  Hazards protect(Block& block, Hazards hazards) const {
    for (Statement& statement : std::exchange(block, {})) {
      if (const auto* sync = std::get_if<Sync>(&statement)) {
        hazards.pass(*sync);
        // A dot in the background goes on reading past any barrier.
        if (sync->kind == Sync::Kind::AwaitDot && operands_.contains(sync->subject.name()))
          hazards.add({.read = operands_.at(sync->subject.name())});
      } else if (statement.assign() != nullptr) {
        protect_assign(statement, hazards, block);
      } else if (statement.body() != nullptr) {
        if (statement.is<Loop>() || statement.is<While>()) hazards = on_any_trip(*statement.body(), hazards);
        hazards.add(protect(*statement.body(), hazards));
      }
      block.push_back(std::move(statement));
    }
    return hazards;
  }

 private:
  Hazards on_any_trip(const Block& body, const Hazards& hazards) const {
    Block trial = body;
    Hazards later = protect(trial, hazards);
    later.add(hazards);
    return later == hazards ? hazards : on_any_trip(body, later);
  }

  /// A pipeline or a ring orders the accesses to its own tiles.
  NameSet watched(NameSet names) const {
    std::erase_if(names, [&](const std::string& name) {
      const Tile* tile = kernel_.find(name);
      return tile == nullptr || tile->space != Space::Shared || tile->buffers > 1 ||
             kernel_.ring_of(name) != nullptr;
    });
    return names;
  }

  Sync::Kind barrier_after(const Hazards& hazards) const {
    const auto reads_them = [&](const auto& entry) { return overlap(entry.second, hazards.written); };
    // An exchange is for the whole block, which a role is not.
    const bool is_full =
        kernel_.strategy.has_roles || operands_.empty() || std::ranges::any_of(operands_, reads_them);
    return is_full ? Sync::Kind::Barrier : Sync::Kind::Exchange;
  }

  void protect_assign(const Statement& statement, Hazards& hazards, Block& out) const {
    const auto insert = [&](Sync::Kind kind) { hazards.pass(std::get<Sync>(out.emplace_back(Sync{kind}))); };
    NameSet read = watched(reads_of(statement));
    NameSet written = watched(writes_of(statement));
    if (overlap(read, hazards.awaited) || overlap(written, hazards.awaited)) insert(Sync::Kind::AwaitCopies);
    if (overlap(read, hazards.written) || overlap(written, hazards.written)) insert(barrier_after(hazards));
    if (overlap(written, hazards.read))
      insert(kernel_.strategy.has_roles ? Sync::Kind::Meeting : barrier_after(hazards));
    hazards.read.merge(read);
    (is_async(statement) ? hazards.awaited : hazards.written).merge(written);
  }

  const BlockKernel& kernel_;
  /// The tiles that the dots in the background read, by the name of their result.
  std::map<std::string, NameSet> operands_;
};

}  // namespace

void insert_barriers(BlockKernel& kernel) {
  Block& body = kernel.strategy.has_roles ? *kernel.body.back().body() : kernel.body;
  const Hazards left = Synchroniser(kernel).protect(body, {});
  if (left.awaited.empty()) return;
  // A loop of no steps never waits, and no copy may outlive its block.
  auto* branch = body.back().as<If>();
  (branch != nullptr ? branch->body : body).emplace_back(Sync{Sync::Kind::AwaitCopies});
}

}  // namespace attnc::cuda
