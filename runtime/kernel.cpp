#include "attnc/runtime/kernel.h"

#include <algorithm>
#include <mutex>

#include "attnc/dsl/error.h"
#include "attnc/dsl/reference.h"
#include "attnc/runtime/append_list.h"
#include "attnc/runtime/cpu/executable.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/signature.h"
#include "attnc/runtime/tuner.h"

namespace attnc {
namespace {

constexpr int kMostThreads = 4096;

/// The code for one shape bucket. Buckets with the same schedule share it through the kernel cache.
struct Bucket {
  Symbols sizes;
  cpu::Executable executable;

  bool holds(const Symbols& dims) const {
    return std::ranges::all_of(sizes, [&](const auto& size) {
      return static_cast<int64_t>(size.second) == bucket_of(dims.at(size.first));
    });
  }
};

struct Specialisation {
  Signature signature;
  AppendList<Bucket> buckets;
};

}  // namespace

/// Finds the code for a call. A call that has been seen before only walks two short lists.
class Kernel::Dispatcher {
 public:
  struct Launch {
    const cpu::Executable& executable;
    Tensors outputs;
    std::vector<int64_t> args;
  };

  Dispatcher(Variant variant, Options options, Settings settings)
      : variant_(std::move(variant)), options_(std::move(options)), settings_(std::move(settings)) {
    settings_.schedule.check();
    if (settings_.threads < 0 || settings_.threads > kMostThreads) {
      refuse("'threads' is {}, but it must be from 0 to {}", settings_.threads, kMostThreads);
    }
    const Target target = resolve_target(settings_.target);
    if (target.isa() == nullptr || !runs_here(*target.isa()))
      refuse("this processor cannot run the target '{}'", settings_.target);
  }

  const Settings& settings() const { return settings_; }

  Launch launch_for(const Tensors& inputs, const Call& call, bool allocate) {
    Symbols dims;
    Specialisation* found = specialisations_.find(
        [&](const Specialisation& one) { return one.signature.matches(inputs, call, dims); });
    if (found == nullptr) {
      found = &specialisations_.add(Signature(problem_of(inputs, call), call));
      if (!found->signature.matches(inputs, call, dims))
        internal_error("a call does not match its own signature");
    }
    const Bucket* bucket = found->buckets.find([&](const Bucket& one) { return one.holds(dims); });
    if (bucket == nullptr) bucket = &found->buckets.add(compile(inputs, call));
    Tensors outputs = found->signature.outputs(call, dims, allocate);
    std::vector<int64_t> args = found->signature.pack(inputs, outputs, call.options);
    return {bucket->executable, std::move(outputs), std::move(args)};
  }

  /// Compiled checks give only a status. The slow ones know the numbers, so they get the first word.
  [[noreturn]] void explain(int status, const Launch& launch, const Tensors& inputs, const Call& call) const {
    const Problem problem = problem_of(inputs, call);
    check_domains(problem.algorithm, problem.symbols, inputs);
    if (status == ATTNC_SMALL_WORKSPACE) {
      refuse("the workspace has {} bytes, but this call needs {}", call.workspace.size(),
             launch.executable.workspace_size(launch.args.data(), settings_));
    }
    refuse("{}", launch.executable.explain(status));
  }

 private:
  Options options_of(const Call& call) const {
    Options options = call.options;
    options.insert(options_.begin(), options_.end());
    return options;
  }

  Problem problem_of(const Tensors& inputs, const Call& call) const {
    return Problem::of(variant_, options_of(call), inputs, call.outputs);
  }

  Bucket compile(const Tensors& inputs, const Call& call) {
    const Planner planner(problem_of(inputs, call), settings_);
    if (settings_.tune_seconds > 0 && planner.plan().schedule().batch_invariant != true) {
      // Searches that ran side by side would spoil each other's timings.
      const std::lock_guard lock(tuning_);
      if (!planner.store().find(planner.key()))
        tune(variant_, options_of(call), inputs, settings_, {.seconds = settings_.tune_seconds});
    }
    const Plan plan = planner.plan();
    return {sizes_of(planner.key()), {planner.source(plan), kJitEntry, plan.schedule().splits.value_or(0)}};
  }

  Variant variant_;
  Options options_;
  Settings settings_;
  AppendList<Specialisation> specialisations_;
  /// Recursive, since a pool that steals work may start another call in the middle of a trial.
  std::recursive_mutex tuning_;
};

Kernel::Kernel(Variant variant, Options options, Settings settings)
    : dispatcher_(std::make_shared<Dispatcher>(std::move(variant), std::move(options), std::move(settings))) {
}

Tensors Kernel::operator()(const Tensors& inputs, const Call& call) const {
  check_overlap(inputs, call);
  Dispatcher::Launch launch = dispatcher_->launch_for(inputs, call, true);
  const int status = launch.executable.run(launch.args.data(), dispatcher_->settings(), call.workspace);
  if (status != ATTNC_OK) dispatcher_->explain(status, launch, inputs, call);
  return std::move(launch.outputs);
}

void Kernel::prepare(const Tensors& inputs, const Call& call) const {
  dispatcher_->launch_for(inputs, call, false);
}

size_t Kernel::workspace_size(const Tensors& inputs, const Call& call) const {
  const Dispatcher::Launch launch = dispatcher_->launch_for(inputs, call, false);
  const size_t bytes = launch.executable.workspace_size(launch.args.data(), dispatcher_->settings());
  if (bytes == 0) dispatcher_->explain(ATTNC_BAD_CONTEXT, launch, inputs, call);
  return bytes;
}

}  // namespace attnc
