#pragma once

#include <memory>

#include "attnc/codegen/plan.h"

/// The cost models: what a stage's schedule is when nobody has said, and what else is worth timing.
namespace attnc {

/// Streamed positions below which a split costs more to start and merge than it saves.
inline constexpr double kShortestSplit = 256;

/// A stage's typical extents.
struct Workload {
  double tasks = 1;
  double rows = 1;
  double stream = 1;
  bool ragged_rows = false;
  bool ragged_stream = false;
  /// Whether no choice may depend on the run-time dimensions.
  bool is_invariant = false;
  /// Whether packed sequences have so few queries each that one kernel serves them all, as in a step of
  /// decoding.
  bool is_decoding = false;
  /// Whether the sequences can share out their splits by length.
  bool can_share_splits = false;
};

/// Whether the estimate, and with it the tuner, may give a kernel roles unasked. Roles wait on barriers and
/// on other blocks, so a fault in them is a hang. This stays false until `./dev gpu-check` has passed with
/// them.
inline constexpr bool kEstimatesRoles = false;

/// Whether a schedule gives sizes but no word on the copies. It is then meant for the stages as they are
/// fused, and for a kernel without roles.
inline bool has_sizes_alone(const Schedule& given) {
  return !given.copies && (given.tile_rows || given.tile_stream || given.warps || given.stages);
}

inline bool allows_roles(const Schedule& given) {
  return given.copies ? given.copies == Copies::Bulk : kEstimatesRoles && !has_sizes_alone(given);
}

/// One kind of machine's advice on one stage.
class Estimator {
 public:
  Estimator(const Stage& stage, const Workload& work, const Machine& machine)
      : stage_(stage), work_(work), machine_(machine) {}
  virtual ~Estimator() = default;

  /// `given`, whose lanes are chosen, with every size that this machine uses, and no other.
  virtual Schedule with_tiles(Schedule given) const = 0;
  /// How to split the stream of such a schedule.
  virtual Schedule splitting(const Schedule& tiles) const = 0;
  /// How to merge the splits that a schedule makes.
  virtual Schedule merging(const Schedule& /*split*/) const { return {}; }
  /// The most splits that are worth timing.
  virtual double most_splits(const Schedule& own) const = 0;
  /// Changes to the tiles that are worth timing, the likeliest first.
  virtual std::vector<Schedule> other_tiles(const Schedule& own) const = 0;

  /// How many sweeps over the scores suit a stage that has side sums: 1 keeps them. Nothing if it cannot.
  virtual std::optional<int64_t> passes(const Schedule& /*given*/) const { return 1; }

 protected:
  /// In a mixed batch of single tokens, only the few-rows kernel runs.
  bool is_all_few(const Schedule& own) const {
    return own.lanes == Lanes::Mixed && work_.rows <= static_cast<double>(stage_.row_multiple());
  }

  const Stage& stage_;
  Workload work_;
  const Machine& machine_;
};

/// For either kind of machine. The workload's stream is the number of steps.
std::unique_ptr<Estimator> scan_estimator(const Stage& stage, const Workload& work, const Machine& machine);
std::unique_ptr<Estimator> cpu_estimator(const Stage& stage, const Workload& work, const Machine& machine);
std::unique_ptr<Estimator> gpu_estimator(const Stage& stage, const Workload& work, const Machine& machine,
                                         const Algorithm& algorithm);

}  // namespace attnc
