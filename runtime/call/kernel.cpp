#include "attnc/runtime/kernel.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <optional>

#include "attnc/dsl/error.h"
#include "attnc/dsl/reference.h"
#include "attnc/runtime/call/append_list.h"
#include "attnc/runtime/call/forks.h"
#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/call/observer.h"
#include "attnc/runtime/call/signature.h"
#include "attnc/runtime/cuda/context.h"
#include "attnc/runtime/cuda/memory.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/tuner.h"
#include "attnc/runtime/warning.h"

namespace attnc {
namespace {

constexpr int kMostThreads = 4096;

void check_threads(int threads) {
  if (threads < 0 || threads > kMostThreads)
    refuse("'threads' is {}, but it must be from 0 to {}", threads, kMostThreads);
}

/// The code for one shape bucket. Buckets with the same schedule share it through the kernel cache.
struct Bucket {
  Symbols sizes;
  std::unique_ptr<const Executable> executable;

  bool holds(const Symbols& dims) const {
    return std::ranges::all_of(sizes, [&](const auto& size) {
      return static_cast<int64_t>(size.second) == bucket_of(dims.at(size.first));
    });
  }
};

struct Specialisation {
  Signature signature;
  /// Where its kernels run. Tensors on the host are copied to a GPU and back.
  Device device;
  AppendList<Bucket> buckets;
};

/// Each process has its own, since a fork may come in the middle of a search.
struct TuningMutex {
  pid_t process;
  /// Recursive, since a pool that steals work may start another call in the middle of a trial.
  std::recursive_mutex mutex;
};

}  // namespace

/// Finds the code for a call. A call that has been seen before only walks two short lists.
class Kernel::Dispatcher {
 public:
  struct Launch {
    const Specialisation& specialisation;
    const Executable& executable;
    Tensors outputs;
    PackedCall packed;
  };

  Dispatcher(Variant variant, Options options, Settings settings)
      : variant_(std::move(variant)), options_(std::move(options)), settings_(std::move(settings)) {
    settings_.schedule.check();
    check_threads(settings_.threads);
    const ForkDelay delay;
    require_runnable(resolve_target(settings_.target));
  }

  size_t workspace_size(const Launch& launch, const Call& call) const {
    return launch.executable.workspace_size(launch.packed, settings_, call);
  }

  Cost cost(const Tensors& inputs, const Call& call) const {
    const Planner planner(problem_of(inputs, call), settings_);
    return planner.cost(planner.plan());
  }

  Problem problem_of(const Tensors& inputs, const Call& call) const {
    return Problem::of(variant_, options_of(call), inputs, call.outputs, settings_.schedule);
  }

  Launch launch_for(const Tensors& inputs, const Call& call, bool allocate) {
    check_threads(call.threads);
    Symbols dims;
    Specialisation* found = specialisations_.find(
        [&](const Specialisation& one) { return one.signature.matches(inputs, call, dims); });
    if (found == nullptr) {
      found = &specialise(problem_of(inputs, call), call);
      if (!found->signature.matches(inputs, call, dims))
        internal_error("a call does not match its own signature");
    }
    const Bucket* bucket = found->buckets.find([&](const Bucket& one) { return one.holds(dims); });
    if (bucket == nullptr) bucket = &found->buckets.add(compile(inputs, call));
    Tensors outputs = found->signature.outputs(inputs, call, dims, allocate);
    std::vector<int64_t> words = found->signature.pack(inputs, outputs, call.options);
    return {*found, *bucket->executable, std::move(outputs), {std::move(dims), std::move(words)}};
  }

  void run(const Launch& launch, const Tensors& inputs, const Call& call) const {
    if (launch.specialisation.signature.repeats_a_slot(inputs)) check_slowly(inputs, call);
    const Device device = launch.specialisation.device;
    const int status = device == launch.specialisation.signature.device()
                           ? launch.executable.run(launch.packed, settings_, device, call)
                           : run_on_copies(launch, inputs, call);
    if (status != ATTNC_OK) explain(status, launch, inputs, call);
  }

  /// Compiled checks give only a status. The slow ones know the numbers, so they get the first word.
  [[noreturn]] void explain(int status, const Launch& launch, const Tensors& inputs, const Call& call) const {
    check_slowly(inputs, call);
    if (status == ATTNC_SMALL_WORKSPACE) {
      refuse("the workspace has {} bytes, but this call needs {}", call.workspace.size(),
             workspace_size(launch, call));
    }
    refuse("{}", launch.executable.explain(status));
  }

 private:
  void check_slowly(const Tensors& inputs, const Call& call) const {
    const Problem problem = problem_of(inputs, call);
    if (problem.device.is_host()) check_domains(problem.algorithm, problem.symbols, inputs);
  }

  /// Runs a call whose tensors are on the host on a GPU. The copies keep their layout, so the same code fits.
  int run_on_copies(const Launch& launch, const Tensors& inputs, const Call& call) const {
    check_slowly(inputs, call);
    const Device device = launch.specialisation.device;
    const Tensors copies = cuda::upload(inputs, device);
    Tensors results;
    for (const auto& [name, output] : launch.outputs) {
      const auto same =
          std::ranges::find_if(inputs, [&output](const auto& input) { return input.second.is(output); });
      results.emplace(name, same != inputs.end() ? copies.at(same->first) : cuda::empty_like(output, device));
    }
    const cuda::StatusWord word(device);
    const PackedCall packed{launch.packed.dims,
                            launch.specialisation.signature.pack(copies, results, call.options)};
    if (const int status = launch.executable.run(packed, settings_, device, {.status = word.address()}))
      return status;
    if (const int status = word.take()) return status;
    for (const auto& [name, result] : cuda::download(results)) copy_elements(result, launch.outputs.at(name));
    return ATTNC_OK;
  }

  Specialisation& specialise(const Problem& problem, const Call& call) {
    const ForkDelay delay;
    const Target target = resolve_target(settings_.target, problem.device);
    require_runnable(target);
    return specialisations_.add(Signature(problem, call, target.arch() != nullptr), target.device);
  }

  Options options_of(const Call& call) const {
    Options options = call.options;
    options.insert(options_.begin(), options_.end());
    return options;
  }

  Bucket compile(const Tensors& inputs, const Call& call) {
    const Problem problem = problem_of(inputs, call);
    std::optional<ForkDelay> delay(std::in_place);
    const Planner planner(problem, settings_);
    if (settings_.tune_seconds > 0 && planner.plan().schedule().batch_invariant != true) {
      delay.reset();
      // Searches that ran side by side would spoil each other's timings.
      const std::lock_guard lock(tuning_mutex());
      if (!planner.is_tuned()) {
        // The search copies the inputs, which the caller's stream may still be writing.
        if (!problem.device.is_host()) cuda::synchronize(problem.device, call.stream);
        tune(variant_, options_of(call), inputs, settings_, {.seconds = settings_.tune_seconds});
      }
      delay.emplace();
    }
    const Plan plan = planner.plan();
    std::ranges::for_each(planner.cost(plan).warnings, warn_if_new);
    Bucket bucket{sizes_of(planner.key()), planner.compile(plan)};
    delay.reset();
    if (first_call_observer != nullptr) {
      Config config = Config::of(options_of(call), inputs);
      config.pinned = settings_.schedule;
      first_call_observer({variant_, config, problem, planner.key()});
    }
    return bucket;
  }

  std::recursive_mutex& tuning_mutex() {
    const auto is_ours = [](const TuningMutex& one) { return one.process == getpid(); };
    if (tuning_.find(is_ours) == nullptr) tuning_.add(getpid());
    return tuning_.find(is_ours)->mutex;
  }

  Variant variant_;
  Options options_;
  Settings settings_;
  AppendList<Specialisation> specialisations_;
  AppendList<TuningMutex> tuning_;
};

Kernel::Kernel(Variant variant, Options options, Settings settings)
    : dispatcher_(std::make_shared<Dispatcher>(std::move(variant), std::move(options), std::move(settings))) {
}

Tensors Kernel::operator()(const Tensors& inputs, const Call& call) const {
  Dispatcher::Launch launch = dispatcher_->launch_for(inputs, call, true);
  launch.specialisation.signature.check_overlap(inputs, call);
  dispatcher_->run(launch, inputs, call);
  return std::move(launch.outputs);
}

Problem Kernel::problem_of(const Tensors& inputs) const { return dispatcher_->problem_of(inputs, {}); }

void Kernel::prepare(const Tensors& inputs, const Call& call) const {
  const Dispatcher::Launch launch = dispatcher_->launch_for(inputs, call, false);
  launch.executable.load(launch.specialisation.device);
}

Tensors Kernel::outputs_for(const Tensors& inputs, const Call& call) const {
  return dispatcher_->launch_for(inputs, call, false).outputs;
}

size_t Kernel::workspace_size(const Tensors& inputs, const Call& call) const {
  const Dispatcher::Launch launch = dispatcher_->launch_for(inputs, call, false);
  const size_t bytes = dispatcher_->workspace_size(launch, call);
  if (bytes == 0) dispatcher_->explain(ATTNC_BAD_CONTEXT, launch, inputs, call);
  return bytes;
}

Cost Kernel::cost(const Tensors& inputs, const Call& call) const { return dispatcher_->cost(inputs, call); }

std::string Kernel::explain(int32_t status, const Tensors& inputs, const Call& call) const {
  return dispatcher_->launch_for(inputs, call, false).executable.explain(status);
}

}  // namespace attnc
