#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/cuda/occupancy.h"
#include "attnc/codegen/schedule/estimate.h"
#include "attnc/codegen/tile/range_tables.h"
#include "attnc/codegen/tile/windows.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// The rows of one matrix instruction.
constexpr int64_t kStrip = 16;
constexpr int64_t kWarpgroupRows = 4 * kStrip;
constexpr int64_t kWarpLanes = 32;
/// The registers of one thread that accumulators may fill, and those of a multiprocessor.
constexpr int64_t kAccumulatorRegisters = 128;
constexpr int64_t kRegisterFile = 65536;
/// The registers of one thread that accumulators and scores may fill together.
constexpr int64_t kTileRegisters = 192;
/// Rounds of resident blocks after which a partly filled last one matters little.
constexpr double kWaves = 4;
/// The bytes that a split should stream for each byte that it costs to start and to merge.
constexpr double kSplitPayoff = 25;
/// The most rows whose dots widen bytes in registers.
constexpr int64_t kMostByteRows = 2 * kStrip;

int64_t power_above(double x) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(std::ceil(x), 1.0))));
}

/// A score that adds up several dots holds a tile for each.
int64_t tiles_of_scores(const Stage& stage) {
  const auto is_dot = [&](const Expr& e) {
    return e.op() == Op::Sum && e.depends_on(stage.stream.back()) &&
           !intersect(e.free_axes(), stage.rows).empty();
  };
  Exprs dots;
  for (const Expr& score : stage.scores()) {
    if (!stage.stream.empty())
      dots = unite(dots, collect(score.op() == Op::Softmax ? score[1] : score, is_dot));
  }
  return std::max<int64_t>({std::ssize(dots), std::ssize(stage.scores()), 1});
}

/// Where nothing streams, each dot of a result has a tile until all are added up.
Exprs tiles_of_results(const Stage& stage) {
  const Exprs sums = collect(stage.stores[0].value, [](const Expr& e) { return e.op() == Op::Sum; });
  return stage.contracts && sums.size() > 1 ? sums : Exprs{stage.stores[0].target};
}

/// The sizes of one kernel.
struct Sizes {
  int64_t rows;
  int64_t step;
  int64_t warps;
  int64_t stages;
};

class GpuEstimator final : public Estimator {
 public:
  GpuEstimator(const Stage& stage, const Workload& work, const Machine& machine, const Algorithm& algorithm)
      : Estimator(stage, work, machine),
        gpu_(machine.gpu.value_or(Gpu{})),
        real_bytes_(static_cast<int64_t>(size_of(algorithm.real_type()))),
        has_mma_(machine.native_dot && stage.contracts),
        scores_(tiles_of_scores(stage)) {
    for (const Expr& sum : stage.stream.empty() ? tiles_of_results(stage) : stage.reductions()) {
      for (const Expr& axis : intersect(stage.columns, sum.free_axes())) columns_ += axis.extent().integer();
    }
    if (stage.tiled_column.defined()) columns_ = tile_columns() * (stage.tiles_stream ? 1 : scores_ + 1);
    std::map<std::string, int64_t> copied_bytes;
    for (const Expr& read : stage.operands) {
      const InputDecl* input = algorithm.find_input(read.name());
      const DType dtype = input != nullptr ? input->dtype : algorithm.find_func(read.name())->dtype;
      const auto bytes = static_cast<int64_t>(size_of(dtype));
      const auto is_it = [&](const Expr& e) { return e.same(read); };
      const bool makes_scores =
          std::ranges::any_of(stage.scores(), [&](const Expr& score) { return any_node(score, is_it); });
      const int64_t width = width_of(read, makes_scores);
      // Neighbours may share an element, as 4-bit numbers share a byte and a scale.
      const Expr& last = read.operands().back();
      const int64_t sharers =
          last.op() == Op::Div && last[1].is_const() ? std::max<int64_t>(last[1].integer(), 1) : 1;
      // A value that is the start of its key needs no copy of its own.
      int64_t& copied = copied_bytes[read.name()];
      const bool is_start =
          copied > 0 && (sharers > 1 ? last[0] : last).op() == Op::Axis && !stage.is_backward;
      copied = is_start ? std::max(copied, width * bytes / sharers) : copied + width * bytes / sharers;
      if (sharers >= kStrip) continue;
      has_mma_ = has_mma_ && (dtype == machine.native_dot || bytes == 1);
      // Nor does it need a conversion of its own, unless its scale must go along to stay in the range of f16.
      const bool shares_conversion = is_start && (sharers > 1 || machine.native_dot != DType::F16);
      if (bytes == 1 && machine.native_dot && !shares_conversion) converted_bytes_ += width * 2;
      is_packed_ = is_packed_ || sharers > 1;
      if (makes_scores || intersect(read.free_axes(), unite(stage.columns, {stage.tiled_column})).empty())
        depth_ += width;
    }
    for (const auto& [name, bytes] : copied_bytes) position_bytes_ += bytes;
  }

  Schedule with_tiles(Schedule given) const override {
    const bool is_cramped = shared_bytes({kStrip, kStrip, 1, 1}) > gpu_.shared_bytes;
    const bool is_bulk = !is_cramped && copies_in_bulk(given);
    given.copies = gpu_.warpgroup_dots && !stage_.stream.empty()
                       ? std::optional(is_bulk ? Copies::Bulk : Copies::Async)
                       : std::nullopt;
    const Sizes own = is_cramped                    ? Sizes{1, kWarpLanes, 1, 1}
                      : is_bulk                     ? with_roles(given)
                      : pairs_warpgroups(given)     ? paired_warpgroups()
                      : given.lanes == Lanes::Width ? few_rows(width_rows())
                                                    : many_rows(given.tile_rows, given.warps);
    const Sizes few = stage_.row_multiple() > kFewRows
                          ? many_rows(std::min(own.rows, stage_.row_multiple()), {})
                          : few_rows(few_rows_tile(stage_, machine_));
    given = given.over({.tile_rows = own.rows,
                        .tile_stream = own.step,
                        .tile_columns = tile_columns(),
                        .few_stream = few.step,
                        .warps = own.warps,
                        .few_warps = few.warps,
                        .stages = own.stages});
    given.tile_tasks = given.register_rows = given.register_vectors = std::nullopt;
    if (!can_share_splits(given)) given.split_total.reset();
    return given;
  }

  /// One wave of blocks that just fills the machine is best, and failing that, many waves.
  Schedule splitting(const Schedule& tiles) const override {
    if (!stage_.side_sums.empty()) return {.splits = 1};
    const double room = resident_blocks(tiles) / blocks(tiles);
    const bool is_streaming = tiles.lanes != Lanes::Rows || work_.is_decoding;
    const double affordable = is_streaming ? affordable_splits(tiles) : 2 * work_.stream / kShortestSplit;
    // Splits of one length need room for the longest stream. In a gradient that is every read, for each key.
    if (work_.ragged_stream && is_streaming && !stage_.is_backward && work_.stream > 2 * kShortestSplit) {
      // Sequences of different lengths even out only if all their parts are of about one length.
      const double each = room >= kWaves ? room : kWaves * room;
      if (can_share_splits(tiles)) {
        const double total = blocks(tiles) * std::min(each, std::max(affordable, 1.0));
        return {.split_total = static_cast<int64_t>(std::clamp(std::round(total), 2.0, 65536.0))};
      }
      return {.split_length = std::clamp<int64_t>(power_above(work_.stream / (kWaves * room)), kShortestSplit,
                                                  8 * kShortestSplit)};
    }
    const double wanted = room >= 1 ? std::floor(room) : is_streaming ? std::ceil(kWaves * room) : 1;
    return {.splits = static_cast<int64_t>(std::clamp(wanted, 1.0, std::max(affordable, 1.0)))};
  }

  Schedule merging(const Schedule& split) const override {
    // One long sequence among short ones has far more than its share of a total.
    const double count = split.split_total
                             ? std::max<double>(static_cast<double>(*split.split_total) / blocks(split), 16)
                         : split.split_length ? work_.stream / static_cast<double>(*split.split_length)
                                              : static_cast<double>(split.splits.value_or(1));
    return {.tile_splits = std::clamp<int64_t>(power_above(count), 4, 128)};
  }

  double most_splits(const Schedule& own) const override {
    if (!stage_.side_sums.empty()) return 1;
    return std::min(4 * work_.stream / kShortestSplit, 2 * kWaves * resident_blocks(own) / blocks(own));
  }

  std::vector<Schedule> other_tiles(const Schedule& own) const override {
    std::vector<Schedule> others;
    if (own.lanes != Lanes::Width && !is_all_few(own))
      own.copies == Copies::Bulk ? add_roles(others, own) : add_many_rows(others, own);
    if (own.lanes != Lanes::Rows) add_few_rows(others, own);
    return others;
  }

  /// Each warpgroup takes one square of 64 x 64 of a step's side sum. The tiles of rows are then all the
  /// tasks there are, so they must fill the machine.
  std::optional<int64_t> passes(const Schedule& given) const override {
    const auto is_fixed = [](const Expr& axis) { return axis.extent().is_const(); };
    const bool is_split = given.splits.value_or(1) > 1 || given.split_length || given.split_total;
    if (!gpu_.adds_in_turn || stage_.side_sums.size() != 1 || (side_width() != 64 && side_width() != 128) ||
        is_split || !copies_in_bulk(given) ||
        !std::all_of(stage_.stream.begin(), stage_.stream.end() - 1, is_fixed))
      return std::nullopt;
    return work_.is_invariant || 2 * work_.tasks * std::ceil(work_.rows / 128) >= machine_.cores ? 1 : 2;
  }

 private:
  int64_t side_width() const {
    const Exprs axes = intersect(stage_.side_sums[0].target.free_axes(), stage_.columns);
    return axes.size() == 1 ? axes[0].extent().integer() : 0;
  }

  bool copies_in_bulk(const Schedule& given) const {
    const bool can = gpu_.warpgroup_dots && has_mma_ && given.lanes != Lanes::Width &&
                     !stage_.stream.empty() && stage_.tiles_stream && warps_per_strip(kStrip) == 1;
    if (!can || !allows_roles(given)) return false;
    // Roles take their steps backwards, which would turn a ranking's ties around.
    const auto ranks = [](const Expr& e) { return e.op() == Op::TopK; };
    if (std::ranges::any_of(stage_.reductions(), ranks) || (!given.copies && gains_by_searching()))
      return false;
    return given.copies ||
           ((work_.rows > 4 * kStrip || work_.is_invariant) && !work_.is_decoding && has_whole_tiles());
  }

  /// Whether a search for the visible keys saves more than roles would, which rule it out.
  bool gains_by_searching() const {
    constexpr double kLongStream = 32768;
    return stage_.side_sums.empty() &&
           (!image_of(stage_).empty() || (work_.stream > kLongStream && reads_for_each_key(stage_)));
  }

  /// Whether the compile-time extents, if any, give two warpgroups their rows, and a stream of several steps.
  bool has_whole_tiles() const {
    const auto is_long = [](const Expr& extent) {
      return !extent.is_const() || extent.integer() >= 8 * kStrip;
    };
    return is_long(stage_.row_count()) && is_long(stage_.stream.back().extent());
  }

  /// The registers of a consumer: its sums, its scores, and their rounded form.
  int64_t registers_with_roles(const Sizes& block) const {
    return block.rows * (columns_ + scores_ * block.step + block.step / 2) / (kWarpLanes * block.warps);
  }

  /// Two warpgroups of consumers, with the longest step that their registers and the shared memory allow.
  Sizes with_roles(const Schedule& given) const {
    Sizes block{given.tile_rows.value_or(8 * kStrip), 128, 0, 2};
    block.warps = given.warps.value_or(
        std::clamp<int64_t>(power_above(static_cast<double>(block.rows) / kStrip), 4, 16));
    if (!stage_.side_sums.empty()) return {block.rows, 64, block.warps, 2};
    while (block.step > kStrip && (registers_with_roles(block) > (block.warps > 8 ? 88 : 208) ||
                                   shared_bytes(block) >= gpu_.shared_bytes))
      block.step /= 2;
    return block;
  }

  void add_roles(std::vector<Schedule>& others, const Schedule& own) const {
    const int64_t step = own.tile_stream.value_or(1);
    others.push_back({.stages = 3, .copies = Copies::Bulk});
    others.push_back({.copies = Copies::Async});
    if (!stage_.side_sums.empty()) return;
    if (columns_ <= 64) others.push_back({.tile_rows = 16 * kStrip, .copies = Copies::Bulk});
    others.push_back({.tile_stream = step / 2, .stages = 4, .copies = Copies::Bulk});
    others.push_back({.tile_stream = step + kStrip, .copies = Copies::Bulk});
    others.push_back({.tile_rows = 4 * kStrip, .copies = Copies::Bulk});
  }

  /// Whether each task adds up a list of rows, as a gather's gradient does. One warp then looks each row up
  /// once for 128 columns.
  bool adds_lists() const {
    return stage_.is_backward && stage_.operands.empty() && stage_.rows.empty() && !stage_.stream.empty() &&
           is_ragged(stage_.stream.back());
  }

  int64_t tile_columns() const {
    if (adds_lists()) return stage_.schedule.tile_columns.value_or(4 * kWarpLanes);
    return stage_.schedule.tile_columns.value_or((has_mma_ ? 128 : 64) / (stage_.tiles_stream ? 1 : 2));
  }

  /// The elements of an operand for each position of the stream, or of the tiled column if nothing streams.
  int64_t width_of(const Expr& read, bool makes_scores) const {
    int64_t width = 1;
    for (const Expr& axis : subtract(read.free_axes(), unite(stage_.tasks, stage_.stream))) {
      if (axis.same(stage_.tiled_column)) {
        width *= stage_.stream.empty() || !stage_.tiles_stream ? 1 : tile_columns();
        // The scores take all of a width, of which a gradient takes one tile.
        if (makes_scores && stage_.tiles_stream && axis.extent().is_const()) width += axis.extent().integer();
      } else if (axis.extent().is_const()) {
        width *= axis.extent().integer();
      }
    }
    return width;
  }

  bool knows_rows() const {
    return !work_.ragged_rows && (!work_.is_invariant || stage_.row_count().is_const());
  }

  int64_t width_rows() const {
    if (!stage_.contracts) return stage_.rows.empty() ? 1 : kStrip;
    const int64_t most = few_rows_tile(stage_, machine_);
    return knows_rows() && !has_mma_ ? std::min(static_cast<int64_t>(work_.rows), kFewRows) : most;
  }

  /// How many warps must share a strip of rows for its accumulators to fit their registers.
  int64_t warps_per_strip(int64_t rows) const {
    return power_above(static_cast<double>(rows * columns_ * real_bytes_) /
                       (4 * kWarpLanes * kAccumulatorRegisters));
  }

  /// A kernel with roles draws its tasks in its own way.
  bool can_share_splits(const Schedule& own) const {
    return work_.can_share_splits &&
           !(own.copies == Copies::Bulk && (own.lanes == Lanes::Rows || stage_.row_multiple() > kFewRows));
  }

  bool widens_in_registers(int64_t rows) const {
    return has_mma_ && converted_bytes_ > 0 && rows <= kMostByteRows;
  }

  /// Dots with bytes run in f16, for which bf16 queries need a second tile.
  int64_t second_tile_bytes(int64_t rows) const {
    return widens_in_registers(rows) && !is_packed_ && machine_.native_dot != DType::F16 ? rows * depth_ * 2
                                                                                         : 0;
  }

  int64_t shared_bytes(const Sizes& block) const {
    const int64_t own = has_mma_ ? block.rows * depth_ * 2 : block.rows * (depth_ + block.step) * real_bytes_;
    const int64_t converted = widens_in_registers(block.rows) ? 0 : converted_bytes_;
    // Where nothing streams and no column is tiled, the operands are all one position.
    if (stage_.stream.empty() && !stage_.tiled_column.defined()) return own + position_bytes_ + converted;
    return own + second_tile_bytes(block.rows) + block.step * (block.stages * position_bytes_ + converted);
  }

  /// A split reads its queries, and its sums are written and read again. That should be little beside its
  /// stream, unless the machine would stand idle.
  double affordable_splits(const Schedule& own) const {
    const double rows = std::min(work_.rows, static_cast<double>(split_block(own).rows));
    const double cost = rows * static_cast<double>(2 * columns_ * real_bytes_ + 2 * depth_);
    const double thrifty =
        work_.stream * static_cast<double>(position_bytes_) / (kSplitPayoff * std::max(cost, 1.0));
    // A block that has a multiprocessor to itself starts and ends with nothing to overlap it.
    const double busy = std::min(kWaves * machine_.cores, 2 * resident_blocks(own)) / blocks(own);
    const double most = 2 * work_.stream / kShortestSplit;
    if (!stage_.contracts || stage_.is_backward) return most;
    // While blocks are scarce, a call is as long as one block's chain of loads.
    return std::max(std::min(thrifty, most), std::min(busy, work_.stream > kShortestSplit ? 2 * most : most));
  }

  /// Shortens the step, and then gives up the second stage, until the block fits `budget`.
  Sizes fitted(Sizes block, int64_t shortest_step, int64_t budget) const {
    if (!gpu_.async_copies) block.stages = 1;
    while (shared_bytes(block) > budget && block.step > shortest_step) block.step /= 2;
    if (shared_bytes(block) > gpu_.shared_bytes) block.stages = 1;
    return block;
  }

  /// A warp per split. Its step is short, so that many warps are resident, each with a step on its way.
  Sizes few_rows(int64_t rows) const {
    if (stage_.operands.empty()) return {rows, kWarpLanes, adds_lists() ? 1 : 4, 1};
    const int64_t warps = std::min<int64_t>(warps_per_strip(has_mma_ ? kStrip : rows), 8);
    return fitted({rows, 64, warps, 2}, (has_mma_ ? kStrip : kWarpLanes) * warps,
                  gpu_.shared_bytes / 6 + second_tile_bytes(rows));
  }

  /// Whether the sums are so wide that two warpgroups must share them, as those of latent attention are. One
  /// instruction then serves all the heads and drafts of a key, so a step costs the same for 8 rows as
  /// for 64.
  bool pairs_warpgroups(const Schedule& given) const {
    constexpr double kFewestRows = 8;
    const Expr rows = stage_.row_count();
    const bool is_few = given.lanes == Lanes::Width || work_.is_decoding || knows_rows();
    const bool can = gpu_.warpgroup_dots && has_mma_ && !stage_.is_backward && !stage_.stream.empty() &&
                     stage_.tiles_stream && scores_ == 1 && warps_per_strip(kStrip) == 2 &&
                     columns_ % 128 == 0 && (!rows.is_const() || rows.integer() > 2 * kStrip) &&
                     shared_bytes({kWarpgroupRows, 2 * kStrip, 8, 2}) <= gpu_.shared_bytes;
    return can && given.tile_rows.value_or(kWarpgroupRows) == kWarpgroupRows &&
           given.warps.value_or(8) == 8 &&
           (work_.is_invariant ? given.lanes != Lanes::Width
                               : !is_few || (work_.rows >= kFewestRows &&
                                             !widens_in_registers(static_cast<int64_t>(work_.rows))));
  }

  Sizes paired_warpgroups() const {
    return fitted({kWarpgroupRows, 64, 8, 2}, 2 * kStrip, gpu_.shared_bytes);
  }

  Sizes many_rows(std::optional<int64_t> given_rows, std::optional<int64_t> given_warps) const {
    const int64_t sharing = std::min<int64_t>(warps_per_strip(kStrip), 8);
    // A second tile of scores takes the registers of a second strip, unless the accumulators are slim.
    const bool is_narrow = warps_per_strip((scores_ > 1 ? 4 : 2) * kStrip) == 1;
    const bool by_warpgroups = has_mma_ && gpu_.warpgroup_dots && sharing == 1;
    const bool is_slim = warps_per_strip((scores_ > 1 ? 8 : 4) * kStrip) == 1;
    // With two strips to a warp, each fragment that it loads serves twice. Two warpgroups with one each do
    // better, if their registers leave room for a second block.
    const int64_t strips = (by_warpgroups ? is_narrow && !is_slim : has_mma_ ? is_narrow : is_slim) ? 2 : 1;
    // The sweep for the keys and values does better as two blocks of one warpgroup, which wait at different
    // times.
    int64_t rows = by_warpgroups
                       ? (scores_ > 1 && stage_.is_backward && stage_.stores.size() > 1 ? 4 : 8) * kStrip
                       : std::max<int64_t>(4 / sharing, 1) * strips * kStrip;
    // A smaller patch of an image has a tighter box, and leaves registers for the coordinates.
    if (stage_.side_sums.empty() && !image_of(stage_).empty()) rows = std::min(rows, 4 * kStrip);
    // The heads of a decoding step share each key that is loaded, so a block takes as many as it can.
    if (work_.is_decoding && sharing > 1) rows = std::max(rows, 8 / sharing * kStrip);
    if (knows_rows() || work_.is_decoding) rows = std::min(rows, std::max(power_above(work_.rows), kStrip));
    while (rows > kStrip && shared_bytes({rows, kStrip, 1, 1}) > gpu_.shared_bytes) rows /= 2;
    rows = given_rows.value_or(rows);

    const int64_t row_warps = power_above(static_cast<double>(rows) /
                                          static_cast<double>(kStrip * (rows > 4 * kStrip ? strips : 1)));
    const int64_t warps = given_warps.value_or(std::min<int64_t>(row_warps * sharing, 8));
    // A second block on the multiprocessor works through the first one's barriers, if there are registers for
    // it.
    const bool is_alone = warps >= 8 && !(by_warpgroups && is_narrow);
    const bool is_crowded =
        scores_ > 2 && rows * (columns_ + scores_ * 64) > kTileRegisters * kWarpLanes * warps;
    const int64_t step = !has_mma_ || is_crowded || (strips == 2 && !is_slim && !by_warpgroups) ? 32 : 64;
    return fitted({rows, step, warps, 2}, kStrip * std::max<int64_t>(sharing, has_mma_ ? 2 : 1),
                  gpu_.shared_bytes / (is_alone ? 1 : 2));
  }

  /// The kernel that a split count applies to.
  Sizes split_block(const Schedule& own) const {
    const int64_t stages = own.stages.value_or(1);
    if (own.lanes != Lanes::Mixed)
      return {own.tile_rows.value_or(1), own.tile_stream.value_or(1), own.warps.value_or(1), stages};
    return {
        std::max(few_rows_tile(stage_, machine_), std::min(stage_.row_multiple(), own.tile_rows.value_or(1))),
        own.few_stream.value_or(1), own.few_warps.value_or(1), stages};
  }

  double blocks(const Schedule& own) const {
    const double rows = own.lanes == Lanes::Mixed ? static_cast<double>(stage_.row_multiple()) : work_.rows;
    return work_.tasks * std::ceil(rows / static_cast<double>(split_block(own).rows));
  }

  /// The machine's occupancy. A thread needs about 100 registers besides its accumulators.
  double resident_blocks(const Schedule& own) const {
    if (own.copies == Copies::Bulk && own.lanes == Lanes::Rows) return machine_.cores;
    const Sizes block = split_block(own);
    const int64_t registers =
        block.warps * kWarpLanes * 100 + block.rows * (columns_ + scores_ * block.step) * real_bytes_ / 4;
    const int64_t each = std::min(cuda::blocks_in_shared_memory(shared_bytes(block), gpu_.shared_bytes),
                                  kRegisterFile / registers);
    return static_cast<double>(machine_.cores * std::clamp<int64_t>(each, 1, 16));
  }

  void add_many_rows(std::vector<Schedule>& others, const Schedule& own) const {
    const int64_t rows = own.tile_rows.value_or(1);
    const int64_t step = own.tile_stream.value_or(1);
    const int64_t warps = own.warps.value_or(1);
    const std::pair<int64_t, int64_t> shapes[] = {
        {rows, warps}, {rows / 2, warps / 2}, {rows / 2, warps}, {rows, warps * 2}, {rows * 2, warps * 2}};
    for (const int64_t stages : {2, 3}) {
      for (const auto& [count, team] : shapes) {
        for (const int64_t length : {step, step / 2, step * 2}) {
          const Sizes block{count, length, team, gpu_.async_copies ? stages : 1};
          const int64_t registers = count * (columns_ + scores_ * length) * real_bytes_ /
                                    (4 * kWarpLanes * std::max<int64_t>(team, 1));
          const bool is_legal =
              team >= 1 && team <= 16 && count >= kStrip * team / warps_per_strip(kStrip) && length >= kStrip;
          if (!is_legal || registers > kTileRegisters / (team == 16 ? 2 : 1) ||
              shared_bytes(block) > gpu_.shared_bytes)
            continue;
          others.push_back(
              {.tile_rows = count, .tile_stream = length, .warps = team, .stages = block.stages});
        }
      }
    }
  }

  void add_few_rows(std::vector<Schedule>& others, const Schedule& own) const {
    if (own.split_length) {
      for (const int64_t length : {*own.split_length / 2, *own.split_length * 2, *own.split_length * 4})
        others.push_back({.split_length = length});
    }
    if (own.split_total) {
      for (const int64_t total : {*own.split_total / 2, *own.split_total * 2})
        others.push_back({.split_total = std::clamp<int64_t>(total, 2, 65536)});
    }
    const Sizes estimate = split_block(own);
    if (own.lanes == Lanes::Width && estimate.rows == kWarpgroupRows) {
      others.push_back({.tile_stream = estimate.step / 2, .stages = 4});
      others.push_back({.tile_rows = kStrip});
      return;
    }
    const int64_t granule = has_mma_ ? kStrip : kWarpLanes;
    // Each is a step in granules per warp, the warps, and the stages.
    constexpr int64_t kShapes[][3] = {{1, 4, 2}, {2, 1, 2}, {2, 1, 3}, {1, 1, 4}, {4, 1, 2},
                                      {2, 4, 2}, {1, 4, 3}, {1, 2, 2}, {1, 1, 2}};
    for (const auto& [granules, warps, stages] : kShapes) {
      const Sizes block{estimate.rows, granules * granule * warps, warps, gpu_.async_copies ? stages : 1};
      if (warps < warps_per_strip(estimate.rows) || shared_bytes(block) > gpu_.shared_bytes) continue;
      others.push_back(own.lanes == Lanes::Mixed
                           ? Schedule{.few_stream = block.step, .few_warps = warps, .stages = block.stages}
                           : Schedule{.tile_stream = block.step, .warps = warps, .stages = block.stages});
    }
  }

  Gpu gpu_;
  int64_t real_bytes_;
  bool has_mma_;
  /// The tiles of scores that a step holds at once.
  int64_t scores_;
  /// For each row, the accumulators, and the elements of the operand that stays in shared memory.
  int64_t columns_ = 0;
  int64_t depth_ = 0;
  /// For each streamed position, the bytes that are copied, and those that they are converted to.
  int64_t position_bytes_ = 0;
  int64_t converted_bytes_ = 0;
  bool is_packed_ = false;
};

}  // namespace

std::unique_ptr<Estimator> gpu_estimator(const Stage& stage, const Workload& work, const Machine& machine,
                                         const Algorithm& algorithm) {
  return std::make_unique<GpuEstimator>(stage, work, machine, algorithm);
}

}  // namespace attnc
