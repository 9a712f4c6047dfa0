#include "attnc/runtime/kernel.h"

#include <algorithm>
#include <map>

#include "attnc/dsl/error.h"
#include "attnc/runtime/cuda/streams.h"
#include "attnc/runtime/planner.h"
#include "bindings.h"
#include "call.h"
#include "interpreter.h"

namespace attnc::python {
namespace {

/// Runs a call on its own stream as if it ran on `home`, the stream on which a library writes, reads and
/// frees its tensors. Whoever replays a graph sees to its order.
Tensors run_in_order(const Kernel& kernel, const Arguments& arguments, void* home) {
  const Device device = arguments.device();
  void* const own = arguments.call.stream;
  if (device.is_host() || own == home || cuda::is_capturing(device, own))
    return kernel(arguments.inputs, arguments.call);
  cuda::order_streams(device, home, own);
  Tensors outputs = kernel(arguments.inputs, arguments.call);
  cuda::order_streams(device, own, home);
  return outputs;
}

/// With no target, a call runs where its tensors are.
class PythonKernel {
 public:
  PythonKernel(Variant variant, const nb::dict& options, const nb::dict& schedule,
               const std::optional<std::string>& target, int threads, double tune_seconds)
      : variant_(std::move(variant)),
        options_(options_of(options)),
        settings_{.schedule = Schedule::from(options_of(schedule)),
                  .target = target.value_or(""),
                  .threads = threads,
                  .tune_seconds = tune_seconds,
                  .check_interrupt = check_signals} {
    if (target) kernel_on({});
  }

  nb::dict run(const nb::dict& given, const Kind& kind, int threads, uintptr_t home, nb::handle wanted,
               std::optional<uintptr_t> stream, nb::handle outputs, nb::handle workspace, nb::handle status) {
    Arguments arguments = arguments_of(given, kind);
    arguments.call.threads = threads;
    arguments.call.stream = stream_of(stream.value_or(home));
    if (!outputs.is_none()) arguments.add_outputs(outputs);
    if (!workspace.is_none()) arguments.set_workspace(workspace);
    if (!status.is_none()) arguments.set_status(status);
    const Kernel& kernel = kernel_on(arguments.device());
    arguments.check_updates(kernel);
    return arguments.results(without_gil([&] { return run_in_order(kernel, arguments, stream_of(home)); }),
                             wanted);
  }

  size_t prepare(const nb::dict& given, const Kind& kind, int threads) {
    Arguments arguments = arguments_of(given, kind);
    arguments.call.threads = threads;
    const Kernel& kernel = kernel_on(arguments.device());
    return without_gil([&] {
      kernel.prepare(arguments.inputs, arguments.call);
      return kernel.workspace_size(arguments.inputs, arguments.call);
    });
  }

  Cost cost(const nb::dict& given, const Kind& kind) {
    const Arguments arguments = arguments_of(given, kind);
    const Kernel& kernel = kernel_on(arguments.device());
    return without_gil([&] { return kernel.cost(arguments.inputs, arguments.call); });
  }

  std::string explain(const nb::dict& given, const Kind& kind, int32_t status) {
    const Arguments arguments = arguments_of(given, kind);
    const Kernel& kernel = kernel_on(arguments.device());
    return without_gil([&] { return kernel.explain(status, arguments.inputs, arguments.call); });
  }

  std::string schedule(const nb::dict& given, const Kind& kind) {
    Arguments arguments = arguments_of(given, kind);
    arguments.call.options.insert(options_.begin(), options_.end());
    const Problem problem =
        Problem::of(variant_, arguments.call.options, arguments.inputs, {}, settings_.schedule);
    return to_string(Planner(problem, settings_on(arguments.device())).plan().schedule());
  }

 private:
  Arguments arguments_of(const nb::dict& given, const Kind& kind) {
    return {given, kind,
            [this](const std::string& name, const Tensors& others) { return has_input(name, others); }};
  }

  bool has_input(const std::string& name, const Tensors& others) {
    if (const auto known = input_names_.find(name); known != input_names_.end()) return known->second;
    Config config = Config::of(options_, others);
    config.complete = false;
    try {
      const Algorithm algorithm = variant_.instantiate(std::move(config));
      return input_names_[name] = algorithm.find_input(name) != nullptr ||
                                  std::ranges::count(algorithm.optional_inputs, name) > 0;
    } catch (const UserError&) {
      return true;  // The spec cannot do without it, or the call is about to be refused.
    }
  }

  Settings settings_on(Device device) const {
    Settings settings = settings_;
    if (settings.target.empty()) settings.target = device.is_host() ? "cpu" : "cuda";
    return settings;
  }

  const Kernel& kernel_on(Device device) {
    std::optional<Kernel>& kernel = kernels_[device.is_host() ? 0 : 1];
    return kernel ? *kernel : kernel.emplace(variant_, options_, settings_on(device));
  }

  Variant variant_;
  Options options_;
  Settings settings_;
  // The GIL guards these.
  std::optional<Kernel> kernels_[2];
  std::map<std::string, bool> input_names_;
};

}  // namespace

void bind_kernels(nb::module_& m) {
  nb::class_<Kind>(m, "Kind").def(
      nb::init<Export, nb::object, nb::object, nb::object, nb::object, std::optional<Exchange>, bool>(),
      "form"_a, "take"_a = nb::none(), "give"_a = nb::none(), "allocate"_a = nb::none(),
      "mark_written"_a = nb::none(), "exchange"_a = nb::none(), "is_checked"_a = false);
  nb::class_<PythonKernel>(m, "Kernel")
      .def(nb::init<Variant, const nb::dict&, const nb::dict&, const std::optional<std::string>&, int,
                    double>(),
           "variant"_a, "options"_a, "schedule"_a, "target"_a.none(), "threads"_a, "tune_seconds"_a)
      .def("run", &PythonKernel::run, "arguments"_a, "kind"_a, "threads"_a, "home"_a, "wanted"_a = nb::none(),
           "stream"_a = nb::none(), "outputs"_a = nb::none(), "workspace"_a = nb::none(),
           "status"_a = nb::none())
      .def("prepare", &PythonKernel::prepare)
      .def("cost", &PythonKernel::cost)
      .def("explain", &PythonKernel::explain)
      .def("schedule", &PythonKernel::schedule);
}

}  // namespace attnc::python
