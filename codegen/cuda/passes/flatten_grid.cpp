#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"

namespace attnc::cuda {
namespace {

/// The blocks that take turns at the tasks, where only the device can count those.
constexpr int64_t kLoopingBlocks = 512;

/// One digit of a task's number, and a limit on its radix that the host knows.
struct Digit {
  Expr index;
  Expr radix;
  Expr most;
};

bool uses_an_index(const Expr& extent, const std::vector<GridAxis>& grid) {
  return std::ranges::any_of(grid, [&](const GridAxis& axis) {
    return any_node(extent, [&](const Expr& e) { return e.same(axis.index); });
  });
}

bool is_packed_run(const GridAxis& axis, const std::vector<GridAxis>& grid) {
  return std::ranges::any_of(
      grid, [&](const GridAxis& other) { return other.packing && other.packing->run.same(axis.index); });
}

/// Sets each index from the number `task`.
Block decode(const Expr& task, const std::vector<Digit>& digits) {
  Block lets;
  Expr rest = task;
  for (size_t n = digits.size(); n-- > 0;) {
    // No radix is zero here, or there would be no task.
    const Expr radix = simplify(max(digits[n].radix, 1));
    lets.insert(lets.begin(), Let{{digits[n].index, n == 0 ? rest : rest % radix}});
    rest = rest / radix;
  }
  return lets;
}

}  // namespace

void flatten_grid(BlockKernel& kernel) {
  const std::vector<GridAxis>& grid = kernel.grid;
  std::vector<Digit> digits;
  Block searches;
  Expr has_task = true;
  for (const GridAxis& axis : grid) {
    if (is_packed_run(axis, grid)) continue;
    if (!axis.most.defined()) {
      refuse(
          "nothing limits '{}', which sizes a GPU's grid; give its inputs a domain, such as Domain::length()",
          to_string(axis.extent));
    }
    if (axis.packing) {
      const auto& [run, first, total] = *axis.packing;
      const Expr place = natural(kernel.names.fresh("place"));
      const Expr runs = std::ranges::find_if(grid, [&](const GridAxis& other) {
                          return other.index.same(axis.packing->run);
                        })->extent;
      digits.push_back({place, total, select(runs > 0, total, 0)});
      searches.emplace_back(Let{{run, intrinsic(Intrinsic::FindRun, {run, place, runs, first}, Type::Int)}});
      searches.emplace_back(Let{{axis.index, place - first}});
      has_task = has_task && first <= place && axis.index < axis.extent;
    } else if (uses_an_index(axis.extent, grid)) {
      digits.push_back({axis.index, axis.most, axis.most});
      has_task = has_task && axis.index < axis.extent;
    } else {
      digits.push_back({axis.index, axis.extent, axis.most});
    }
  }
  // With the heads innermost, the longest tasks of all of them start first, and those that are resident
  // together read neighbouring memory where heads alternate.
  std::vector<Digit> ordered;
  std::ranges::copy_if(digits, std::back_inserter(ordered),
                       [](const Digit& digit) { return !digit.radix.is_const(); });
  std::ranges::copy_if(digits, std::back_inserter(ordered),
                       [](const Digit& digit) { return digit.radix.is_const(); });

  Expr tasks = 1;
  Expr most = 1;
  for (const Digit& digit : ordered) {
    tasks = tasks * max(digit.radix, 0);
    most = most * max(digit.most, 0);
  }
  const bool loops = any_node(tasks, [](const Expr& e) { return e.op() == Op::Read; });
  const Expr task = loops ? natural(kernel.names.fresh("task_index")) : kernel.block;
  Block body = decode(task, ordered);
  body.insert(body.end(), searches.begin(), searches.end());
  if (has_task = simplify(has_task); has_task.is(true)) {
    body.insert(body.end(), kernel.body.begin(), kernel.body.end());
  } else {
    body.emplace_back(If{has_task, std::move(kernel.body)});
  }
  kernel.blocks = simplify(loops ? min(most, kLoopingBlocks) : most);
  kernel.body = loops ? Block{Loop{task, kernel.block, simplify(tasks), kLoopingBlocks, std::move(body)}}
                      : std::move(body);
  kernel.grid.clear();
}

}  // namespace attnc::cuda
