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

/// Builds the statements that turn a task's number into its indices.
class Decoder {
 public:
  /// `is_short` says that the number fits 31 bits, as a block's index does.
  Decoder(BlockKernel& kernel, bool is_short) : kernel_(kernel), is_short_(is_short) {}

  void decode(const Expr& number, const std::vector<Digit>& digits) {
    Expr rest = number;
    for (size_t n = digits.size(); n-- > 1;) {
      const Expr higher = quotient(rest, digits[n].radix);
      lets.emplace_back(Let{{digits[n].index, remainder(rest, digits[n].radix, higher)}});
      rest = higher;
    }
    if (!digits.empty()) lets.emplace_back(Let{{digits[0].index, rest}});
  }

  /// Cuts the positions of `others` into even sections of about `tasks` tasks. In each, `tile` is the outer
  /// digit.
  void decode_sections(const Expr& number, const Digit& tile, const std::vector<Digit>& others,
                       int64_t tasks) {
    Expr count = 1;
    for (const Digit& digit : others) count = count * digit.radix;
    const Expr most = let("most_in_section", max(quotient(tasks, tile.radix), 1));
    const Expr sections = quotient(count + most - 1, most);
    const Expr size = quotient(count + sections - 1, sections);
    const Expr section = quotient(number, size * tile.radix);
    const Expr within = let("within_section", remainder(number, size * tile.radix, section));
    const Expr members = let("members", max(min(size, count - section * size), 1));
    lets.emplace_back(Let{{tile.index, quotient(within, members)}});
    decode(let("member", section * size + remainder(within, members, tile.index)), others);
  }

  Block lets;

 private:
  Expr let(const std::string& hint, const Expr& value) {
    return lets.emplace_back(Let{{natural(kernel_.names.fresh(hint)), simplify(value)}}).assign()->target;
  }

  /// No divisor is zero here, or there would be no task.
  Expr quotient(const Expr& number, const Expr& divisor) {
    const Expr positive = simplify(max(divisor, 1));
    if (positive.is_const() || !is_short_) return simplify(number / positive);
    return let("quotient", intrinsic(Intrinsic::Quotient, {simplify(number), positive}, Type::Int));
  }

  static Expr remainder(const Expr& number, const Expr& divisor, const Expr& quotient) {
    const Expr positive = simplify(max(divisor, 1));
    return simplify(positive.is_const() ? number % positive : number - quotient * positive);
  }

  BlockKernel& kernel_;
  bool is_short_;
};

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
  Decoder decoder(kernel, !loops);
  const auto tile = std::ranges::find_if(digits, [&](const Digit& digit) {
    return kernel.row_tile.defined() && digit.index.same(kernel.row_tile);
  });
  if (kernel.strategy.section_tasks > 0 && tile != digits.end() && digits.size() > 1 && has_task.is(true) &&
      !loops) {
    const Digit own = std::move(*tile);
    digits.erase(tile);
    decoder.decode_sections(task, own, digits, kernel.strategy.section_tasks);
  } else {
    decoder.decode(task, ordered);
  }
  kernel.strategy.has_roles &= !loops;
  Block body = std::move(decoder.lets);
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
