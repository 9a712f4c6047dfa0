#include <algorithm>
#include <bit>

#include "attnc/codegen/schedule/estimate.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// A warp's rows, and the part of each that its registers hold.
constexpr int64_t kRowsOfAWarp = 16;
constexpr int64_t kHeldByAWarp = 128;

class ScanEstimator final : public Estimator {
 public:
  using Estimator::Estimator;

  Schedule with_tiles(Schedule given) const override {
    if (is_chunked()) given = Schedule{.lanes = Lanes::Rows, .tile_stream = 1}.over(given).over(in_chunks());
    if (sums_rows()) given.tile_rows = stage_.rows[0].extent().integer();
    given = given.over(machine_.gpu ? on_gpu(given.tile_rows) : on_cpu());
    Schedule own{.lanes = given.lanes == Lanes::Width ? Lanes::Width : Lanes::Rows,
                 .tile_rows = given.tile_rows,
                 .tile_stream = given.tile_stream,
                 .batch_invariant = given.batch_invariant};
    if (is_chunked()) own.chunk = stage_.schedule.chunk;
    if (machine_.gpu) own = own.over({.warps = given.warps, .stages = given.stages});
    return own;
  }

  Schedule splitting(const Schedule& /*tiles*/) const override { return {}; }
  double most_splits(const Schedule& /*own*/) const override { return 1; }

  std::vector<Schedule> other_tiles(const Schedule& own) const override {
    const int64_t rows = own.tile_rows.value_or(1);
    const int64_t chunk = own.tile_stream.value_or(1);
    std::vector<Schedule> others;
    if (is_chunked()) {
      for (const int64_t count : {rows / 2, rows / 4, 2 * rows}) {
        if (count < kRowsOfAWarp || static_cast<double>(count) > work_.rows) continue;
        others.push_back({.tile_rows = count, .warps = warps_for(count), .chunk = own.chunk});
      }
      if (machine_.gpu) others.push_back({.stages = 3, .chunk = own.chunk});
      return others;
    }
    if (machine_.gpu) {
      // With more warps than strips of rows, sums go through shared memory. Otherwise shuffles finish them.
      others = {{.tile_rows = 16, .warps = 1},
                {.tile_rows = 64, .warps = 4},
                {.tile_rows = 16, .warps = 4},
                {.lanes = Lanes::Width, .tile_rows = 16, .warps = 4},
                {.lanes = Lanes::Width, .tile_rows = 32, .warps = 8}};
    } else {
      for (const int64_t count : {2 * rows, rows / 2, 4 * rows, rows / 4}) {
        if (count >= machine_.lanes && static_cast<double>(count) <= work_.rows)
          others.push_back({.tile_rows = count});
      }
    }
    for (const int64_t steps : {2 * chunk, chunk / 2}) {
      if (chunk > 1 && steps > 0) others.push_back({.tile_stream = steps});
    }
    return others;
  }

 private:
  bool is_chunked() const { return stage_.schedule.chunk > 1; }
  bool sums_rows() const { return !subtract(stage_.rows, stage_.scan.value().independent).empty(); }
  static int64_t warps_for(int64_t rows) {
    return static_cast<int64_t>(std::bit_ceil(
        static_cast<uint64_t>(std::clamp<int64_t>((rows + kRowsOfAWarp - 1) / kRowsOfAWarp, 1, 8))));
  }

  /// On a CPU each tile of rows repeats what a chunk computes for itself, so tiles are large. On a GPU, four
  /// warps share their matrix instructions, if the chunk is long enough for that to pay.
  Schedule in_chunks() const {
    if (!machine_.gpu) return {.tile_rows = 128};
    const int64_t rows =
        std::min<int64_t>(warps_for(static_cast<int64_t>(work_.rows)), stage_.schedule.chunk >= 64 ? 4 : 2) *
        kRowsOfAWarp;
    return {.tile_rows = rows};
  }

  bool is_one_step() const { return work_.stream <= 1 && !work_.is_invariant; }

  /// Whether a step's vectors take sums of their own to make, which each tile of rows would repeat.
  bool has_dear_vectors() const {
    const Recurrence& scan = stage_.scan.value();
    return any_node(scan.states.back().update.value, [&](const Expr& e) {
      return is_reduction(e.op()) && !scan.reads_state(e) &&
             !intersect(e.free_axes(), stage_.columns).empty();
    });
  }

  /// Four vectors of rows keep the multipliers busy, and that slab of the state fits the first cache. A
  /// single step reuses nothing, so it reads the state in order.
  Schedule on_cpu() const {
    const int64_t slab = 4 * int64_t{machine_.lanes};
    const int64_t wide = std::max<int64_t>(slab, 128);
    if (is_one_step()) return {.tile_rows = wide, .tile_stream = 1};
    return has_dear_vectors() ? Schedule{.tile_rows = wide, .tile_stream = 16}
                              : Schedule{.tile_rows = slab, .tile_stream = std::max(machine_.lanes, 8)};
  }

  Schedule on_gpu(std::optional<int64_t> rows) const {
    const int64_t stages = machine_.gpu.value_or(Gpu{}).async_copies ? 2 : 1;
    if (rows && (is_chunked() || sums_rows()))
      return {.tile_stream = 4, .warps = warps_for(*rows), .stages = stages};
    int64_t held = 1;
    for (const Expr& axis : intersect(stage_.columns, stage_.scan.value().states[0].update.target.operands()))
      held *= axis.extent().integer();
    const auto sharing = static_cast<int64_t>(std::bit_ceil(
        static_cast<uint64_t>(std::clamp<int64_t>((held + kHeldByAWarp - 1) / kHeldByAWarp, 1, 16))));
    const int64_t strips = sharing > 1 ? 1 : 2;
    return {.tile_rows = strips * kRowsOfAWarp,
            .tile_stream = is_one_step() ? 1 : std::max<int64_t>(16 / sharing, 2),
            .warps = strips * sharing,
            .stages = stages};
  }
};

}  // namespace

std::unique_ptr<Estimator> scan_estimator(const Stage& stage, const Workload& work, const Machine& machine) {
  return std::make_unique<ScanEstimator>(stage, work, machine);
}

}  // namespace attnc
