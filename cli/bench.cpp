// `attnc bench`.

#include <fmt/format.h>

#include "attnc/runtime/cuda/context.h"
#include "attnc/runtime/cuda/memory.h"
#include "attnc/runtime/kernel.h"
#include "attnc/runtime/kernel_cache.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/samples.h"
#include "attnc/runtime/timing.h"
#include "attnc/runtime/work.h"
#include "commands.h"
#include "request.h"
#include "text.h"

namespace attnc::cli {
namespace {

constexpr double kDefaultSeconds = 1;
constexpr int kLeastRounds = 5;

struct Timings {
  /// The median of the calls that write into tensors that exist.
  double call = 0;
  double first_call = 0;
  /// The part of the first call that went to compiling, or to loading from the cache.
  double preparation = 0;
  bool compiled = false;
};

Timings time_kernel(const Kernel& kernel, const Tensors& inputs, Device device, double seconds) {
  Timings timings;
  const Stopwatch stopwatch;
  kernel.prepare(inputs);
  timings.preparation = stopwatch.seconds();
  Call call{.outputs = kernel(inputs)};
  if (!device.is_host()) cuda::synchronize(device);
  timings.first_call = stopwatch.seconds();
  timings.compiled = cache_info().compilations > 0;
  const size_t bytes = kernel.workspace_size(inputs);
  const Tensor workspace = empty_on(device, DType::I8, {static_cast<int64_t>(bytes)});
  call.workspace = {static_cast<std::byte*>(workspace.data()), bytes};
  timings.call = time_in_turn({[&] { kernel(inputs, call); }}, seconds, kLeastRounds, device).front();
  return timings;
}

}  // namespace

Report bench_kernel(const Arguments& arguments) {
  const Example example = Example::of(arguments.request, arguments.schedule);
  const Settings settings = kernel_settings_of(arguments);
  const Planner planner(example.as_called(), settings);
  const Plan plan = planner.plan();
  const Kernel kernel(example.variant, example.options, settings);
  example.require_memory();
  const Tensors inputs = sample_inputs(example.problem, Sampling::Full);

  const Device device = planner.target().device;
  const Timings timings = time_kernel(kernel, device.is_host() ? inputs : cuda::upload(inputs, device),
                                      device, arguments.seconds.value_or(kDefaultSeconds));
  const Work work = count_work(example.problem, inputs);
  const double gflops = work.flops / timings.call / 1e9;
  const double gigabytes = work.bytes / timings.call / 1e9;
  const size_t workspace = kernel.workspace_size(inputs);
  const std::string target = planner.target().name();

  const std::vector<Row> rows = {
      {"time", format_seconds(timings.call)},
      {"arithmetic", fmt::format("{:.1f} GFLOP/s", gflops)},
      {"memory", fmt::format("{:.1f} GB/s", gigabytes)},
      {"target", target},
      {"schedule", fmt::format("{} ({})", to_string(plan.schedule()), plan.origin)},
      {"workspace", format_bytes(static_cast<double>(workspace))},
      {"first call", fmt::format("{}, with {} to {}", format_seconds(timings.first_call),
                                 format_seconds(timings.preparation),
                                 timings.compiled ? "compile" : "load from the cache")}};
  return {example.title() + "\n" + format_table(rows),
          Json::object({{"spec", example.variant.name},
                        {"dimensions", dimensions_of(example.problem)},
                        {"seconds", timings.call},
                        {"flops", work.flops},
                        {"bytes", work.bytes},
                        {"gflops_per_second", gflops},
                        {"gigabytes_per_second", gigabytes},
                        {"target", target},
                        {"schedule", plan.schedule().choices()},
                        {"origin", plan.origin},
                        {"workspace_bytes", workspace},
                        {"first_call_seconds", timings.first_call},
                        {"preparation_seconds", timings.preparation},
                        {"compiled", timings.compiled}})};
}

}  // namespace attnc::cli
