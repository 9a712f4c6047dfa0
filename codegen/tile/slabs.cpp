#include "attnc/codegen/tile/slabs.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// The index `task / size` that starts a store's target, if it is the stage's only one.
Expr slab_written(const Stage& stage) {
  Exprs slabs;
  for (const Store& store : stage.stores) {
    const Exprs& indices = store.target.operands();
    if (!indices.empty() && indices[0].op() == Op::Div && contains(stage.tasks, indices[0][0]))
      add_unique(slabs, indices[0]);
  }
  const auto is_own = [&](const SideSum& sum) {
    return stage.strategy.side_sums == Strategy::Sharing::OneTask && sum.target.depends_on(slabs[0][0]);
  };
  return slabs.size() == 1 && !stage.scan && std::ranges::all_of(stage.side_sums, is_own) ? slabs[0] : Expr();
}

bool is_folded(const FuncDecl& func, const Plan& plan) {
  if (!is_in_slabs(func)) return false;
  return std::ranges::all_of(plan.pipeline.stages, [&](const Stage& stage) {
    const auto streams_slabs = [&](const Expr& read) {
      return stage.stream.size() > 1 && stage.side_sums.empty() && read[0].same(stage.stream[0]);
    };
    return std::ranges::all_of(stage.stores, [&](const Store& store) {
      return (store.target.name() != func.name || slab_written(stage).defined()) &&
             std::ranges::all_of(reads_in(store.value, func.name), streams_slabs);
    });
  });
}

/// Moves the kernels that stand between those of one loop to before it, or else to after it.
bool gather_loop(const Expr& count, const NameSet& folded, Program& program) {
  const auto is_inside = [&](const TileKernel& kernel) {
    return kernel.slabs.defined() && kernel.slabs.same(count);
  };
  std::vector<TileKernel>& kernels = program.kernels;
  const auto first = std::ranges::find_if(kernels, is_inside);
  if (first == kernels.end()) return false;
  const auto end = std::find_if(kernels.rbegin(), kernels.rend(), is_inside).base();
  std::vector<TileKernel> before;
  std::vector<TileKernel> inside;
  std::vector<TileKernel> after;
  Touched in_loop;
  Touched later;
  for (auto kernel = first; kernel != end; ++kernel) {
    Touched own;
    own.add(*kernel, program);
    if (!is_inside(*kernel)) {
      const bool waits = own.must_follow(in_loop) || own.must_follow(later);
      if (waits) later.add(*kernel, program);
      (waits ? after : before).push_back(*kernel);
      continue;
    }
    // Between stages, only what is folded is complete within a slab.
    Touched by_others;
    for (const TileKernel& other : inside) {
      if (other.stage != kernel->stage) by_others.add(other, program);
    }
    std::erase_if(by_others.written, [&](const std::string& name) { return folded.contains(name); });
    if (own.must_follow(later) || overlap(own.read, by_others.written)) return false;
    in_loop.add(*kernel, program);
    inside.push_back(*kernel);
  }
  std::ranges::move(after, std::ranges::move(inside, std::ranges::move(before, first).out).out);
  return true;
}

}  // namespace

std::optional<Slabs> slabs_of(const Plan& plan, size_t place) {
  const Stage& stage = plan.pipeline.stages[place];
  for (const FuncDecl& func : plan.pipeline.algorithm.funcs) {
    if (!is_folded(func, plan)) continue;
    for (const auto& [target, value] : stage.stores) {
      if (target.name() == func.name) return Slabs{func.shape[0], target[0][0], target[0][1]};
      if (!reads_in(value, func.name).empty()) return Slabs{func.shape[0]};
    }
  }
  return std::nullopt;
}

bool fold_slabs(const Plan& plan, Program& program) {
  NameSet folded;
  Exprs counts;
  for (const FuncDecl& func : plan.pipeline.algorithm.funcs) {
    if (!is_folded(func, plan)) continue;
    folded.insert(func.name);
    add_unique(counts, func.shape[0]);
  }
  if (!std::ranges::all_of(counts, [&](const Expr& count) { return gather_loop(count, folded, program); }))
    return false;
  for (Buffer& buffer : program.buffers) {
    if (folded.contains(buffer.name)) buffer.shape[0] = 1;
  }
  const auto fold = [&](const Expr& e) -> Expr {
    if (e.op() != Op::Read || !folded.contains(e.name())) return {};
    Exprs indices = e.operands();
    indices[0] = 0;
    return e.with(indices);
  };
  for (TileKernel& kernel : program.kernels)
    rewrite_all(kernel.body, [&](const Expr& root) { return rewrite(root, {}, fold); });
  return true;
}

}  // namespace attnc
