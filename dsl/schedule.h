#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "attnc/dsl/options.h"

#pragma GCC visibility push(default)

namespace attnc {

/// What runs along the lanes of a vector.
enum class Lanes : uint8_t {
  Rows,   ///< the rows of a tile: best when there are many, as in prefill
  Width,  ///< the head width: best for a few rows, as in decode
  Mixed,  ///< both are compiled, and each sequence takes the one that suits its own row count
};

/// Where a backward pass gets the weights of a softmax.
enum class Weights : uint8_t {
  Recompute,  ///< from the scores and each row's saved statistics, so nothing of their size is kept
  Saved,      ///< from memory, where the forward pass has left them
};

/// How a GPU brings operands to shared memory.
enum class Copies : uint8_t {
  Async,  ///< the warps that compute ask for them a few steps ahead, with cp.async
  Bulk,   ///< on sm_90a, other warps do nothing else, and ask for whole tiles with TMA
};

/// How to compute, never what. A choice that is left open is tuned or estimated.
struct Schedule {
  std::optional<Lanes> lanes;
  /// Rows in a tile. The heads of a group count as rows.
  std::optional<int64_t> tile_rows;
  /// Positions of the streamed axis in one step.
  std::optional<int64_t> tile_stream;
  /// Output columns in a tile, where they are too many to hold whole.
  std::optional<int64_t> tile_columns;
  /// With the width along the lanes, how many heads one task takes, if they alternate in memory as in a paged
  /// cache.
  std::optional<int64_t> tile_tasks;
  /// For Lanes::Mixed: the step of the few-rows kernel. `tile_rows` and `tile_stream` are the other kernel's.
  std::optional<int64_t> few_stream;
  /// On a GPU, the warps of a block: a power of two. Those that the rows cannot use share out the other axes,
  /// so
  /// with few rows, 1 gives a warp per split and more give a block per split.
  std::optional<int64_t> warps;
  /// For Lanes::Mixed: the warps of the few-rows kernel.
  std::optional<int64_t> few_warps;
  /// On a GPU, how many steps of the stream are in shared memory or on their way, if that many fit.
  std::optional<int64_t> stages;
  /// On a GPU, the splits that one step of a merge takes in.
  std::optional<int64_t> tile_splits;
  /// Cuts each streamed reduction into this many parts, which run in parallel and are then merged.
  std::optional<int64_t> splits;
  /// Cuts it into parts of this length instead, however many that makes.
  std::optional<int64_t> split_length;
  /// Makes every choice independent of the batch, so that a sequence has the same bits alone or in company.
  std::optional<bool> batch_invariant;
  /// For gradients. It is never tuned, since it decides what the forward pass saves.
  std::optional<Weights> softmax;
  /// With 1, a stage takes in the sums over its rows that would otherwise need a second pass over the same
  /// scores, as the gradient of the queries would. A GPU needs bulk copies for that.
  std::optional<int64_t> passes;
  /// The choices above are for a kernel's main stage. These are for any stage, by the name of a tensor that
  /// it writes, and are spelled as in "grad_q.tile_rows=64".
  std::map<std::string, Options, std::less<>> by_stage;
  /// On a CPU, the sums that a dot keeps in registers: this many vectors along its lanes, by this many
  /// positions of its other axis.
  std::optional<int64_t> register_vectors;
  std::optional<int64_t> register_rows;
  /// False permits sums to be added in any order, so that two calls may give different bits.
  std::optional<bool> deterministic;
  /// For a scan whose update is linear in its state: how many steps one round of matrix products takes. With
  /// 1 it goes a step at a time. Gradients never tune it, since it decides what the forward pass saves.
  std::optional<int64_t> chunk;
  std::optional<Copies> copies;
  /// On a GPU, cuts the streams of a batch into about this many parts in all, of which each sequence gets a
  /// share that follows its length. It is ignored where no tensor holds the lengths.
  std::optional<int64_t> split_total;
  /// With bulk copies, true permits a softmax's weights to be rounded to fp8 where they weigh fp8 values.
  /// That dot is then twice as fast, and each weight may be off by a sixteenth. It is never tuned.
  std::optional<bool> fp8_weights;

  /// Reads choices by name. Refuses unknown names and values out of range.
  static Schedule from(const Options& choices);
  /// Reads what to_string() writes.
  static Schedule parse(std::string_view text);

  /// The choices that are made, by name.
  Options choices() const;
  /// These choices, and those of `fallback` where these are open.
  Schedule over(const Schedule& fallback) const;
  /// The choices that name the stage which writes `tensor`, with that name taken off.
  Schedule of_stage(std::string_view tensor) const;
  /// These choices, with that name put on.
  Schedule for_stage(const std::string& tensor) const;
  /// The choices that name no stage.
  Schedule unqualified() const;
  /// Refuses values out of range, and choices that contradict each other.
  void check() const;

  bool operator==(const Schedule&) const = default;
};

/// As in "lanes=width splits=8 tile_stream=64".
std::string to_string(const Schedule& schedule);

}  // namespace attnc

#pragma GCC visibility pop
