#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/multiples.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/steps.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

bool is_sync(const Statement& statement) { return std::holds_alternative<Sync>(statement); }

/// Makes the accesses to `tiles` go to one of their buffers.
void pick_buffer(Block& block, const NameSet& tiles, const Expr& buffer) {
  const auto pick = [&](const Expr& e) -> Expr {
    if (e.op() != Op::Read || !tiles.contains(e.name())) return {};
    Exprs indices = e.operands();
    indices.insert(indices.begin(), buffer);
    return e.with(indices);
  };
  rewrite_all(block, [&](const Expr& e) { return rewrite(e, pick); });
}

/// Rebuilds one loop. With three stages, step n waits until only step n + 1 is on its way. Its barrier also
/// shows that every warp has finished step n - 1, whose buffers step n + 2 may then be sent to.
class Pipeliner {
 public:
  Pipeliner(Loop loop, const Multiples& multiples, BlockKernel& kernel)
      : loop_(std::move(loop)),
        kernel_(kernel),
        stages_(kernel.stages),
        unit_(multiples.holds(loop_.begin, loop_.step) ? loop_.step : 1) {
    extract_copies();
  }

  /// `runs_again` says that an outer loop may start this one again.
  void build(bool runs_again, Block& out) && {
    if (copies_.empty()) {
      out.emplace_back(std::move(loop_));
      return;
    }
    for (const Statement& copy : copies_) tiles_.merge(writes_of(copy));
    for (const std::string& tile : tiles_) kernel_.find(tile)->buffers = stages_;
    stage_ = kernel_.declare_variable("stage", DType::I32);
    ahead_ = natural(kernel_.names.fresh(unit_ > 1 ? "next_step" : "next_" + loop_.index.name()));
    pick_buffer(loop_.body, tiles_, stage_);

    if (!loop_.where.is(true)) {
      cursor_ = kernel_.declare_variable("fetched", DType::I64);
      out.emplace_back(Map{{cursor_, Steps(loop_).first()}});
      for (int64_t n = 1; n < stages_; ++n) {
        queue_.push_back(kernel_.declare_variable("queued", DType::I64));
        out.emplace_back(Map{{queue_.back(), cursor_}});
      }
    }
    const Expr early = stages_ > 2 ? natural(kernel_.names.fresh("early")) : 0;
    const Block first = fetch(Steps(loop_).ahead(Steps(loop_).first(), early), early);
    append(out, stages_ > 2 ? Block{Loop{early, 0, stages_ - 1, 1, first}} : first);
    out.emplace_back(Map{{stage_, 0}});
    loop_.body = step();
    if (queue_.empty()) {
      out.emplace_back(std::move(loop_));
    } else {
      loop_.body.insert(loop_.body.begin(), Let{{loop_.index, queue_[0]}});
      out.emplace_back(While{Steps(loop_).has(queue_[0]), std::move(loop_.body)});
    }
    if (runs_again) out.emplace_back(Sync{Sync::Kind::Barrier});
  }

 private:
  /// Takes the copies that depend on nothing but the loop's index, and notes the scalars that they may use.
  void extract_copies() {
    NameSet unknown = writes_of(loop_);
    unknown.erase(loop_.index.name());
    // The pipeline's barrier orders only a copy and its readers, so no other statement may write its tile.
    std::multiset<std::string, std::less<>> written;
    for (const Statement& statement : loop_.body) written.merge(writes_of(statement));
    for (Statement& statement : std::exchange(loop_.body, {})) {
      const Assign* assign = statement.assign();
      const bool is_known =
          assign != nullptr && !statement.is<Reduce>() && !overlap(reads_of(statement), unknown);
      if (is_known && statement.is<Let>()) {
        unknown.erase(assign->target.name());
        scalars_.push_back(statement);
      }
      const bool is_copy = is_known && is_async(statement) && written.count(assign->target.name()) == 1;
      (is_copy ? copies_ : loop_.body).push_back(std::move(statement));
    }
  }

  /// Starts the copies for the next step, if there is one, as one group. With no filter, that is at `due`.
  Block fetch(const Expr& due, const Expr& buffer) const {
    const Expr& position = cursor_.defined() ? cursor_ : due;
    Block body = scalars_;
    append(body, copies_);
    rewrite_all(body,
                [&](const Expr& e) { return simplify(substitute(e, {{loop_.index, ahead_ * unit_}})); });
    pick_buffer(body, tiles_, buffer);
    body.insert(body.begin(), Let{{ahead_, simplify(position / unit_)}});
    if (cursor_.defined()) body.emplace_back(Map{{cursor_, Steps(loop_).after(cursor_)}});
    Block all;
    for (size_t n = 0; n < queue_.size(); ++n)
      all.emplace_back(Map{{queue_[n], n + 1 < queue_.size() ? queue_[n + 1] : cursor_}});
    append(all, {If{simplify(Steps(loop_).has(position)), std::move(body)}, Sync{Sync::Kind::Commit}});
    return all;
  }

  Block step() const {
    // A dot that runs in the background hides the cost of asking for the next step.
    const Block& own = loop_.body;
    const auto first_wait =
        std::ranges::any_of(own, is_sync) ? std::ranges::find_if(own, is_sync) : own.begin();
    Block body = {Sync{Sync::Kind::AwaitCopies, stages_ - 2}, Sync{Sync::Kind::Barrier}};
    body.insert(body.end(), own.begin(), first_wait);
    append(body,
           fetch(Steps(loop_).ahead(loop_.index, stages_ - 1), select(stage_ == 0, stages_ - 1, stage_ - 1)));
    body.insert(body.end(), first_wait, own.end());
    body.emplace_back(Map{{stage_, select(stage_ == stages_ - 1, 0, stage_ + 1)}});
    return body;
  }

  Loop loop_;
  BlockKernel& kernel_;
  int64_t stages_;
  /// The loop's index is a multiple of this. Saying so lets the rows of one page share their look-up.
  int64_t unit_;
  Block scalars_;
  Block copies_;
  NameSet tiles_;
  /// The buffer that this step reads, and the step that is being fetched, in units.
  Expr stage_;
  Expr ahead_;
  /// Under a filter, the first step whose copies have not been started, and the steps that are on their way.
  /// The loop takes its steps from those, so each is searched for once.
  Expr cursor_;
  Exprs queue_;
};

void pipeline_in(Block& block, bool runs_again, const Multiples& multiples, BlockKernel& kernel) {
  for (Statement& statement : std::exchange(block, {})) {
    auto* loop = std::get_if<Loop>(&statement);
    if (Block* body = statement.body()) pipeline_in(*body, runs_again || loop != nullptr, multiples, kernel);
    if (loop != nullptr && loop->axis.defined()) {
      Pipeliner(std::move(*loop), multiples, kernel).build(runs_again, block);
    } else {
      block.push_back(std::move(statement));
    }
  }
}

/// Moves each copy that is left up to the last statement that it needs, so that they all travel together.
void gather_copies(Block& block) {
  for (auto at = block.begin(); at != block.end(); ++at) {
    if (Block* body = at->body()) gather_copies(*body);
    if (!is_async(*at)) continue;
    const NameSet needed = reads_of(*at);
    auto place = at;
    while (place != block.begin() && !overlap(writes_of(place[-1]), needed) && !is_async(place[-1])) --place;
    std::rotate(place, at, at + 1);
  }
}

}  // namespace

void pipeline_copies(BlockKernel& kernel) {
  if (!kernel.rings.empty()) return;
  gather_copies(kernel.body);
  if (kernel.stages > 1) pipeline_in(kernel.body, false, Multiples(kernel.body), kernel);
}

}  // namespace attnc::cuda
