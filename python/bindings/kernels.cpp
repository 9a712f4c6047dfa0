#include "attnc/runtime/kernel.h"

#include <algorithm>

#include "arrays.h"
#include "attnc/dsl/error.h"
#include "attnc/runtime/planner.h"
#include "bindings.h"

namespace attnc::python {
namespace {

/// How one library's tensors are taken in and given back. Any of its functions may be None.
struct Kind {
  Export form;
  nb::object take;
  nb::object give;
  /// Makes a tensor from a type and a shape, so that the library's own allocator serves.
  nb::object allocate;

  Borrowed borrow(std::string_view name, nb::handle tensor) const {
    return take.is_none() ? borrow_array(name, tensor) : borrow_array(name, take(name, tensor));
  }
};

template <typename Action>
auto without_gil(const Action& action) {
  const nb::gil_scoped_release others_run;
  return action();
}

/// A call's Python objects, as C++ ones.
class Arguments {
 public:
  Arguments(const nb::dict& arguments, const Kind& kind) : kind_(kind) {
    nb::dict numbers;
    for (const auto& [key, value] : arguments) {
      if (value.is_none()) continue;
      if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())) {
        numbers[key] = value;
        continue;
      }
      const auto name = nb::cast<std::string_view>(key);
      auto [tensor, is_writable] = kind.borrow(name, value);
      objects_.emplace_back(&inputs.emplace(name, std::move(tensor)).first->second, nb::borrow(value));
      if (!is_writable) read_only_.push_back(name);
    }
    call.options = options_of(numbers);
  }

  void add_output(const std::string& name, nb::handle object) {
    objects_.emplace_back(&call.outputs.emplace(name, writable(name, object)).first->second,
                          nb::borrow(object));
  }

  void set_workspace(nb::handle object) {
    const Tensor& memory = extras_.emplace_back(writable("workspace", object));
    if (!memory.is_contiguous()) refuse("'workspace' must be contiguous");
    call.workspace = {static_cast<std::byte*>(memory.data()), memory.size() * size_of(memory.dtype())};
  }

  void set_status(nb::handle object) {
    const Tensor& word = extras_.emplace_back(writable("status", object));
    if (word.dtype() != DType::I32 || word.size() != 1)
      refuse("'status' is {}, but it must be one i32", describe(word));
    call.status = static_cast<int32_t*>(word.data());
  }

  Device device() const { return inputs.empty() ? Device{} : inputs.begin()->second.device(); }

  /// Gives the call what it lacks, and refuses what it cannot use.
  void complete(const Kernel& kernel) {
    if (!kind_.allocate.is_none() || !read_only_.empty()) {
      for (const auto& [name, form] : without_gil([&] { return kernel.outputs_for(inputs, call); })) {
        for (const std::string_view input : read_only_) {
          if (form.size() > 0 && form.is(inputs.find(input)->second))
            refuse("'{}' is written to, but it is read-only", input);
        }
        if (!kind_.allocate.is_none() && !object_of(name, form).is_valid())
          add_output(name, kind_.allocate(to_string(form.dtype()), form.shape()));
      }
    }
    if (!kind_.allocate.is_none() && call.workspace.empty())
      set_workspace(kind_.allocate(
          "i8",
          Shape{static_cast<int64_t>(without_gil([&] { return kernel.workspace_size(inputs, call); }))}));
    for (const Tensor& extra : extras_) {
      if (extra.device() != device())
        refuse("'workspace' and 'status' must be on {}, with the inputs", to_string(device()));
    }
  }

  nb::dict results(const Tensors& outputs) const {
    nb::dict all;
    for (const auto& [name, tensor] : outputs) {
      nb::object result = object_of(name, tensor);
      if (!result.is_valid()) {
        result = export_tensor(tensor, kind_.form);
        if (!kind_.give.is_none()) result = kind_.give(result);
      }
      all[name.c_str()] = result;
    }
    return all;
  }

  Tensors inputs;
  Call call;

 private:
  Tensor writable(std::string_view name, nb::handle object) const {
    auto [tensor, is_writable] = kind_.borrow(name, object);
    if (!is_writable) refuse("'{}' is written to, but it is read-only", name);
    return std::move(tensor);
  }

  /// The caller's own object for an output, if it gave one, or if the output is an input.
  nb::object object_of(const std::string& name, const Tensor& output) const {
    const auto given = call.outputs.find(name);
    const auto found = std::ranges::find_if(objects_, [&](const auto& object) {
      return given != call.outputs.end() ? object.first == &given->second
                                         : output.data() != nullptr && object.first->is(output);
    });
    return found != objects_.end() ? found->second : nb::object();
  }

  const Kind& kind_;
  std::vector<std::pair<const Tensor*, nb::object>> objects_;
  std::vector<std::string_view> read_only_;
  std::vector<Tensor> extras_;
};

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
                  .tune_seconds = tune_seconds} {
    if (target) kernel_on({});
  }

  nb::dict run(const nb::dict& given, const Kind& kind, int threads, uintptr_t stream, nb::handle outputs,
               nb::handle workspace, nb::handle status) {
    Arguments arguments(given, kind);
    arguments.call.threads = threads;
    arguments.call.stream = reinterpret_cast<void*>(stream);  // NOLINT(performance-no-int-to-ptr): a handle
    if (!outputs.is_none()) {
      nb::dict named;
      named.update(outputs);
      for (const auto& [name, object] : named) arguments.add_output(nb::str(name).c_str(), object);
    }
    if (!workspace.is_none()) arguments.set_workspace(workspace);
    if (!status.is_none()) arguments.set_status(status);
    const Kernel& kernel = kernel_on(arguments.device());
    arguments.complete(kernel);
    return arguments.results(without_gil([&] { return kernel(arguments.inputs, arguments.call); }));
  }

  size_t prepare(const nb::dict& given, const Kind& kind, int threads) {
    Arguments arguments(given, kind);
    arguments.call.threads = threads;
    const Kernel& kernel = kernel_on(arguments.device());
    return without_gil([&] {
      kernel.prepare(arguments.inputs, arguments.call);
      return kernel.workspace_size(arguments.inputs, arguments.call);
    });
  }

  std::string explain(const nb::dict& given, const Kind& kind, int32_t status) {
    const Arguments arguments(given, kind);
    const Kernel& kernel = kernel_on(arguments.device());
    return without_gil([&] { return kernel.explain(status, arguments.inputs, arguments.call); });
  }

  std::string schedule(const nb::dict& given, const Kind& kind) const {
    Arguments arguments(given, kind);
    arguments.call.options.insert(options_.begin(), options_.end());
    const Problem problem =
        Problem::of(variant_, arguments.call.options, arguments.inputs, {}, settings_.schedule);
    return to_string(Planner(problem, settings_on(arguments.device())).plan().schedule());
  }

 private:
  Settings settings_on(Device device) const {
    Settings settings = settings_;
    if (settings.target.empty()) settings.target = device.is_host() ? "cpu" : "cuda";
    return settings;
  }

  /// The GIL guards the two.
  const Kernel& kernel_on(Device device) {
    std::optional<Kernel>& kernel = kernels_[device.is_host() ? 0 : 1];
    return kernel ? *kernel : kernel.emplace(variant_, options_, settings_on(device));
  }

  Variant variant_;
  Options options_;
  Settings settings_;
  std::optional<Kernel> kernels_[2];
};

}  // namespace

void bind_kernels(nb::module_& m) {
  nb::enum_<Export>(m, "Export")
      .value("NUMPY", Export::NumPy)
      .value("CAPSULE", Export::Capsule)
      .value("DLPACK", Export::DLPack);
  nb::class_<Kind>(m, "Kind").def(nb::init<Export, nb::object, nb::object, nb::object>(), "form"_a,
                                  "take"_a = nb::none(), "give"_a = nb::none(), "allocate"_a = nb::none());
  nb::class_<PythonKernel>(m, "Kernel")
      .def(nb::init<Variant, const nb::dict&, const nb::dict&, const std::optional<std::string>&, int,
                    double>(),
           "variant"_a, "options"_a, "schedule"_a, "target"_a.none(), "threads"_a, "tune_seconds"_a)
      .def("run", &PythonKernel::run, "arguments"_a, "kind"_a, "threads"_a, "stream"_a, "outputs"_a.none(),
           "workspace"_a.none(), "status"_a.none())
      .def("prepare", &PythonKernel::prepare)
      .def("explain", &PythonKernel::explain)
      .def("schedule", &PythonKernel::schedule);
}

}  // namespace attnc::python
