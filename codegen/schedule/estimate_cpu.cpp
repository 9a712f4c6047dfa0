#include <algorithm>
#include <bit>
#include <cmath>

#include "attnc/codegen/schedule/estimate.h"
#include "attnc/codegen/tile/windows.h"

namespace attnc {
namespace {

/// Tasks per core that even out the cores' finishing times.
constexpr double kTasksPerCore = 4;
constexpr int64_t kWideStep = 128;
/// About as many keys as the caches hold.
constexpr double kCachedPositions = 1 << 15;
/// The rows of a plain product of matrices. Its register blocks have six, and lengths tend to be multiples of
/// 128.
constexpr int64_t kProductRows = 132;

class CpuEstimator final : public Estimator {
 public:
  using Estimator::Estimator;

  Schedule with_tiles(Schedule given) const override {
    const bool is_width = given.lanes == Lanes::Width;
    const int64_t tasks =
        stage_.interleaved.defined() ? std::clamp<int64_t>(stage_.interleaved.extent().integer(), 1, 8) : 1;
    const int64_t narrow_step = few_rows_step(tasks);
    const bool is_narrow = is_width || (given.lanes == Lanes::Mixed && stage_.row_multiple() <= kFewRows);
    if (is_width && stage_.contracts && stage_.scores().empty() &&
        (work_.is_invariant || work_.rows > kFewRows))
      given = given.over({.tile_rows = kProductRows, .tile_stream = kWideStep});
    given = given.over({.tile_rows = is_width ? few_rows_tile(stage_, machine_) : many_rows(),
                        .tile_stream = is_width ? narrow_step : kWideStep,
                        .tile_columns = 256,
                        .tile_tasks = tasks,
                        .few_stream = is_narrow ? narrow_step : kWideStep});
    if (!is_narrow || !stage_.interleaved.defined()) given.tile_tasks.reset();
    given.warps = given.few_warps = given.stages = given.tile_splits = std::nullopt;
    return given;
  }

  Schedule splitting(const Schedule& tiles) const override {
    const double row_tiles = tiles.lanes == Lanes::Mixed || !stage_.side_sums.empty()
                                 ? 1
                                 : std::ceil(work_.rows / static_cast<double>(tiles.tile_rows.value_or(1)));
    const double wanted =
        machine_.cores == 1 ? 1 : kTasksPerCore * machine_.cores / (tasks(tiles) * row_tiles);
    const double splits = std::clamp(std::ceil(wanted), 1.0, std::max(work_.stream / kShortestSplit, 1.0));
    return {.splits = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(splits)))};
  }

  double most_splits(const Schedule& own) const override {
    const double row_tiles =
        own.lanes == Lanes::Rows && stage_.side_sums.empty() ? std::ceil(work_.rows / 128) : 1;
    return std::min(4 * work_.stream / kShortestSplit, 64.0 * machine_.cores / (tasks(own) * row_tiles));
  }

  std::vector<Schedule> other_tiles(const Schedule& own) const override {
    const int64_t own_rows = own.tile_rows.value_or(1);
    const int64_t own_step = own.tile_stream.value_or(1);
    std::vector<int64_t> rows = {own_rows};
    if ((own.lanes != Lanes::Width || own_rows > kFewRows) &&
        (work_.ragged_rows || work_.rows > static_cast<double>(own_rows))) {
      rows.insert(rows.end(),
                  {2 * own_rows, std::max(own_rows / 2 / block(), int64_t{1}) * block(), 3 * block()});
    }
    std::vector<Schedule> others;
    if (own.few_stream) others = {{.few_stream = *own.few_stream * 2}, {.few_stream = *own.few_stream * 4}};
    for (const int64_t step : {own_step, own_step / 2, own_step * 2, own_step / 4, own_step * 4}) {
      for (const int64_t count : rows) {
        if (!is_all_few(own) && step >= 16 && step <= 256 && count <= 512)
          others.push_back({.tile_rows = count, .tile_stream = step});
      }
    }
    // Blocks with as many sums as the usual ones, and another balance of loads and broadcasts.
    if (stage_.contracts && own.lanes == Lanes::Rows)
      others.push_back({.register_vectors = 2, .register_rows = machine_.block_vectors > 3 ? 12 : 6});
    if (stage_.contracts && own.lanes == Lanes::Rows && machine_.block_vectors > 3)
      others.push_back({.register_rows = 6});
    if (stage_.contracts && own.lanes == Lanes::Width)
      others.insert(others.end(), {{.register_rows = 2}, {.register_rows = 8}});
    if (own.tile_tasks > 1) others.push_back({.tile_tasks = 1});
    return others;
  }

 private:
  /// The rows of a register block.
  int64_t block() const { return int64_t{machine_.lanes} * machine_.block_vectors; }

  /// A short step keeps what is on its way in the first cache, and a long one has less to do between its
  /// dots.
  int64_t few_rows_step(int64_t heads) const {
    if (heads > 2) return 16;
    if (stage_.row_multiple() >= 8) return 64;  // Arithmetic sets the pace.
    if (machine_.lanes >= 16) return 64;        // A shorter step's scores would be only a vector or two.
    return !work_.is_invariant && work_.tasks * work_.stream > kCachedPositions ? 16 : 32;
  }

  int64_t many_rows() const {
    const bool size_is_known = !work_.ragged_rows && (!work_.is_invariant || stage_.row_count().is_const());
    if (size_is_known && work_.rows <= 2.0 * machine_.lanes) return 2 * int64_t{machine_.lanes};
    // A smaller patch of an image has a tighter box of keys.
    if (stage_.side_sums.empty() && stage_.row_multiple() == 1 && !image_of(stage_).empty())
      return 2 * int64_t{machine_.lanes};
    // Blocks of two vectors are a little slower, but they may waste less at the end of a short sequence.
    const auto padded = [&](int64_t size) {
      return std::ceil(work_.rows / static_cast<double>(size)) * static_cast<double>(size);
    };
    if (size_is_known && 1.05 * padded(2 * int64_t{machine_.lanes}) < padded(block()))
      return 8 * int64_t{machine_.lanes};
    // The heads of a group share their positions, so their larger tile wastes no more along a mask's edge.
    return block() * std::max<int64_t>((stage_.row_multiple() > 1 ? 96 : 64) / block(), 1);
  }

  double tasks(const Schedule& tiles) const {
    return work_.tasks / static_cast<double>(tiles.tile_tasks.value_or(1));
  }
};

}  // namespace

std::unique_ptr<Estimator> cpu_estimator(const Stage& stage, const Workload& work, const Machine& machine) {
  return std::make_unique<CpuEstimator>(stage, work, machine);
}

}  // namespace attnc
