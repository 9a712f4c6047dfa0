#pragma once

#include <future>
#include <map>

#include "attnc/runtime/kernel.h"
#include "attnc/runtime/problem.h"
#include "attnc/runtime/timing.h"

namespace attnc {

/// Runs schedules for the tuner, on scratch tensors that stand in for the caller's and stay on `device`.
class TestBed {
 public:
  TestBed(const Variant& variant, const Options& options, const Problem& problem, const Tensors& inputs,
          Settings settings, Device device);

  /// Compiles `schedule`, and gives false if the target refuses it, as for tiles that outgrow a block.
  ///
  /// A GPU leaves the host's cores idle, so they compile the first of the `upcoming` schedules meanwhile.
  bool accepts(const Schedule& schedule, std::span<const Schedule> upcoming);

  /// Times calls with `schedule` pinned. All such calls share the outputs and the workspace.
  Timer timer_for(const Schedule& schedule);

  /// Lets the caller end the search, by throwing.
  void check_interrupt() const {
    if (settings_.check_interrupt) settings_.check_interrupt();
  }

  /// Throws unless `schedule` agrees with the reference.
  ///
  /// The caller's numbers may be NaN, or so large that a right kernel misses the tolerance, so samples
  /// replace them. Lengths, offsets and indices stay.
  void verify(const Schedule& schedule);

 private:
  struct Compiled {
    Kernel kernel;
    size_t workspace_bytes;
  };

  const std::shared_future<Compiled>& compile(const Schedule& schedule,
                                              std::launch policy = std::launch::deferred);
  std::function<void()> call_with(const Schedule& schedule);

  const Variant& variant_;
  const Options& options_;
  const Problem& problem_;
  Settings settings_;
  Device device_;
  Meter meter_;
  Tensors inputs_;
  Tensor workspace_{DType::I8, {0}, nullptr};
  Call call_;
  /// By the schedule's text.
  std::map<std::string, std::shared_future<Compiled>> compiled_;
};

}  // namespace attnc
