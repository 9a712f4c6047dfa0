#include <algorithm>
#include <utility>

#include "attnc/codegen/cuda/multiples.h"
#include "attnc/codegen/cuda/passes.h"
#include "attnc/codegen/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

bool is_sync(const Statement& statement) { return std::holds_alternative<Sync>(statement); }
void append(Block& block, const Block& more) { block.insert(block.end(), more.begin(), more.end()); }

/// Makes the accesses to `tiles` go to one of their copies.
void pick_copy(Block& block, const NameSet& tiles, const Expr& copy) {
  const auto pick = [&](const Expr& e) -> Expr {
    if (e.op() != Op::Read || !tiles.contains(e.name())) return {};
    Exprs indices = e.operands();
    indices.insert(indices.begin(), copy);
    return e.with(indices);
  };
  walk(block, [&](Statement& statement) {
    for (Expr* e : statement.expressions()) *e = rewrite(*e, pick);
  });
}

/// Rebuilds one loop. With three stages, step n waits until only step n + 1 is on its way. Its barrier also
/// shows that every warp has finished step n - 1, whose buffers step n + 2 may then be sent to.
///
/// Where dots run in the background, a step's last dot is put off until the next step has started its first.
/// In attention, the matrix units then weigh the values of one step while the threads take the softmax of the
/// next. The tile that the late dot reads is fetched a step late too, so that this takes no more buffers.
class Pipeliner {
 public:
  Pipeliner(Loop loop, const Multiples& multiples, BlockKernel& kernel, const Program& program)
      : loop_(std::move(loop)),
        kernel_(kernel),
        stages_(kernel.stages),
        unit_(multiples.holds(loop_.begin, loop_.step) ? loop_.step : 1) {
    extract_copies(program);
  }

  /// `runs_again` says that an outer loop may start this one again.
  void build(bool runs_again, Block& out) && {
    if (copies_.empty()) {
      out.emplace_back(std::move(loop_));
      return;
    }
    NameSet tiles;
    for (const Statement& copy : copies_) tiles.merge(writes_of(copy));
    for (const std::string& tile : tiles) kernel_.shared.at(tile).copies = stages_;
    stage_ = kernel_.declare("stage", {}, Type::Int);
    ahead_ = natural(kernel_.names.fresh(unit_ > 1 ? "next_step" : "next_" + loop_.index.name()));
    pick_copy(loop_.body, tiles, stage_);
    const Block late = take_last_dot(tiles);

    const Expr early = stages_ > 2 ? natural(kernel_.names.fresh("early")) : 0;
    const Block first = fetch(loop_.begin + early * loop_.step, early, early > 0);
    append(out, stages_ > 2 ? Block{Loop{early, 0, stages_ - 1, 1, first}} : first);
    out.emplace_back(Assign{stage_, 0});
    if (late.empty()) {
      out.emplace_back(Loop{loop_.index, loop_.begin, loop_.end, loop_.step, step({})});
    } else {
      Block all = {Assign{loop_.index, loop_.begin}};
      append(all, step({}));
      all.emplace_back(
          Loop{loop_.index, simplify(loop_.begin + loop_.step), loop_.end, loop_.step, step(late)});
      append(all,
             {late[2], late[0], Sync{Sync::Kind::AwaitCopies}, Sync{Sync::Kind::Barrier}, late[1], late[2]});
      out.emplace_back(If{loop_.begin < loop_.end, std::move(all)});
    }
    if (runs_again) out.emplace_back(Sync{Sync::Kind::Barrier});
  }

 private:
  /// Takes the copies that depend on nothing but the loop's index, and notes the scalars that they may use.
  void extract_copies(const Program& program) {
    NameSet unknown = writes_of(loop_);
    unknown.erase(loop_.index.name());
    for (Statement& statement : std::exchange(loop_.body, {})) {
      const Assign* assign = statement.assign();
      const bool is_known =
          assign != nullptr && assign->kind == Assign::Kind::Map && !overlap(reads_of(statement), unknown);
      if (is_known && assign->target.op() == Op::Symbol) {
        unknown.erase(assign->target.name());
        scalars_.push_back(statement);
      }
      (is_known && kernel_.is_async(*assign, program) ? copies_ : loop_.body).push_back(std::move(statement));
    }
  }

  /// If the step ends with a background dot that can be put off, takes it: the rounding of its left operand,
  /// the dot, and the wait.
  Block take_last_dot(const NameSet& tiles) {
    Block& body = loop_.body;
    const auto first_wait = std::ranges::find_if(body, is_sync);
    if (body.end() - first_wait < 4 || !is_sync(body.back())) return {};
    const auto start = body.end() - 3;
    const Assign& dot = *start[1].assign();
    if (!kernel_.fragments.contains(dot.value[0].name()) || !tiles.contains(dot.value[1].name())) return {};
    // It would run between the first dot and its wait, with the scalars of the next step.
    const Statement rest = If{true, {body.begin(), start}};
    const NameSet own = {dot.target.name(), dot.value[1].name()};
    NameSet too_new = writes_of(If{true, {body.begin(), first_wait}});
    too_new.insert(loop_.index.name());
    walk(body, [&](const Statement& statement) {
      if (const Assign* let = statement.assign(); let != nullptr && let->target.op() == Op::Symbol)
        too_new.insert(let->target.name());
    });
    if (overlap(reads_of(rest), own) || overlap(writes_of(rest), own) || overlap(reads_of(start[1]), too_new))
      return {};
    late_tile_ = dot.value[1].name();
    Block late(start, body.end());
    body.erase(start, body.end());
    return late;
  }

  /// Starts the copies for the step at `position` as one group. `has_late` says that there is a step before
  /// it.
  Block fetch(const Expr& position, const Expr& buffer, const Expr& has_late) const {
    Block group;
    for (const bool is_late : {false, true}) {
      Block body = scalars_;
      NameSet tiles;
      for (const Statement& copy : copies_) {
        const std::string& tile = copy.assign()->target.name();
        if ((tile == late_tile_) != is_late) continue;
        tiles.insert(tile);
        body.push_back(copy);
      }
      const Expr at = simplify(is_late ? position - loop_.step : position);
      const Expr exists = simplify(is_late ? has_late && at < loop_.end : at < loop_.end);
      if (tiles.empty() || exists.is(false)) continue;
      walk(body, [&](Statement& statement) {
        for (Expr* e : statement.expressions())
          *e = simplify(substitute(*e, {{loop_.index, ahead_ * unit_}}));
      });
      pick_copy(body, tiles, buffer);
      body.insert(body.begin(), Assign{ahead_, simplify(at / unit_)});
      group.emplace_back(If{exists, std::move(body)});
    }
    group.emplace_back(Sync{Sync::Kind::Commit});
    return group;
  }

  /// One step, with the `late` dot of the step before, if there is one.
  Block step(const Block& late) const {
    // A dot that runs in the background hides the cost of asking for the next step.
    const Block& own = loop_.body;
    const auto first_wait =
        std::ranges::any_of(own, is_sync) ? std::ranges::find_if(own, is_sync) : own.begin();
    Block rest(first_wait, own.end());
    Block body = {Sync{Sync::Kind::AwaitCopies, stages_ - 2}, Sync{Sync::Kind::Barrier}};
    body.insert(body.end(), own.begin(), first_wait);
    if (!late.empty()) {
      // At the end of the step, the assembler would move the wait up to before the softmax.
      body.insert(body.begin(), {late[2], late[0]});
      body.push_back(late[1]);
      std::get<Sync>(rest[0]).pending = 1;
    }
    append(body, fetch(loop_.index + (stages_ - 1) * loop_.step, select(stage_ == 0, stages_ - 1, stage_ - 1),
                       true));
    append(body, rest);
    body.emplace_back(Assign{stage_, select(stage_ == stages_ - 1, 0, stage_ + 1)});
    return body;
  }

  Loop loop_;
  BlockKernel& kernel_;
  int64_t stages_;
  /// The loop's index is a multiple of this. Saying so lets the rows of one page share their look-up.
  int64_t unit_;
  Block scalars_;
  Block copies_;
  std::string late_tile_;
  /// The buffer that this step reads, and the step that is being fetched, in units.
  Expr stage_;
  Expr ahead_;
};

void pipeline_in(Block& block, bool runs_again, const Multiples& multiples, BlockKernel& kernel,
                 const Program& program) {
  for (Statement& statement : std::exchange(block, {})) {
    auto* loop = std::get_if<Loop>(&statement);
    if (Block* body = statement.body())
      pipeline_in(*body, runs_again || loop != nullptr, multiples, kernel, program);
    if (loop != nullptr && loop->axis.defined()) {
      Pipeliner(std::move(*loop), multiples, kernel, program).build(runs_again, block);
    } else {
      block.push_back(std::move(statement));
    }
  }
}

/// Moves each copy that is left up to the last statement that it needs, so that they all travel together.
void gather_copies(Block& block, const BlockKernel& kernel, const Program& program) {
  for (auto at = block.begin(); at != block.end(); ++at) {
    if (Block* body = at->body()) gather_copies(*body, kernel, program);
    if (at->assign() == nullptr || !kernel.is_async(*at->assign(), program)) continue;
    const NameSet needed = reads_of(*at);
    auto place = at;
    while (place != block.begin() && !overlap(writes_of(place[-1]), needed) &&
           !(place[-1].assign() != nullptr && kernel.is_async(*place[-1].assign(), program)))
      --place;
    std::rotate(place, at, at + 1);
  }
}

}  // namespace

void pipeline_copies(BlockKernel& kernel, const Program& program) {
  gather_copies(kernel.body, kernel, program);
  if (kernel.stages > 1) pipeline_in(kernel.body, false, Multiples(kernel.body), kernel, program);
}

}  // namespace attnc::cuda
