#include "attnc/api/c.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "attnc/api/load.h"
#include "attnc/codegen/gradient.h"
#include "attnc/io/spec_words.h"
#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/kernel.h"

struct attnc_kernel {  // NOLINT(readability-identifier-naming): its name is C's
  attnc::Kernel kernel;
};

namespace attnc {
namespace {

std::string& last_error() {
  thread_local std::string message;
  return message;
}

/// No exception may reach C.
template <typename Action>
int status_of(const Action& action) noexcept {
  try {
    action();
    return ATTNC_OK;
  } catch (const std::exception& error) {
    last_error() = error.what();
    return dynamic_cast<const UserError*>(&error) != nullptr ? ATTNC_REFUSED : ATTNC_FAILED;
  }
}

template <typename T>
T* given(T* pointer, std::string_view name) {
  if (pointer == nullptr) refuse("'{}' is null", name);
  return pointer;
}

std::vector<std::string> words_in(const char* list) {
  if (list == nullptr) return {};
  std::istringstream stream(list);
  return {std::istream_iterator<std::string>(stream), std::istream_iterator<std::string>()};
}

Options options_in(const char* list) {
  Options options;
  for (const std::string& word : words_in(list)) add_setting(options, "setting", word);
  return options;
}

Tensors views_of(const attnc_argument* arguments, size_t count, const attnc_call& call) {
  Tensors tensors;
  for (const auto& [name, tensor] :
       std::span(count > 0 ? given(arguments, "a list of tensors") : arguments, count)) {
    given(name, "a tensor's name");
    if (tensor.dtype < ATTNC_F32 || tensor.dtype > ATTNC_BOOL)
      refuse("'{}' has the unknown type {}", name, tensor.dtype);
    if (tensor.rank < 0 || tensor.rank > static_cast<int>(kMaxRank))
      refuse("'{}' has the rank {}, but it must be from 0 to {}", name, tensor.rank, kMaxRank);
    const Tensor view(static_cast<DType>(tensor.dtype), Shape(tensor.shape, tensor.shape + tensor.rank),
                      tensor.data, Shape(tensor.strides, tensor.strides + tensor.rank), {},
                      call.on_gpu != 0 ? Device::cuda(call.gpu) : Device{});
    if (!tensors.emplace(name, view).second) refuse("'{}' is given twice", name);
  }
  return tensors;
}

ParallelFor pool_of(const attnc_context& context) {
  if (context.parallel_for == nullptr) return {};
  using Body = std::function<void(int64_t)>;
  return [&context](int64_t count, const Body& body) {
    const auto call_body = [](void* closure, int64_t index) { (*static_cast<const Body*>(closure))(index); };
    context.parallel_for(context.user, count, call_body, const_cast<Body*>(&body));
  };
}

/// Runs `action` on the kernel, the inputs and the rest of a call.
template <typename Action>
int with_call(const attnc_kernel* kernel, const attnc_call* call, const Action& action) {
  return status_of([&] {
    const attnc_context& context = given(call, "call")->context;
    if (context.splits != 0) refuse("the context's 'splits' must be 0; pin them in the kernel's 'schedule'");
    action(given(kernel, "kernel")->kernel, views_of(call->inputs, call->input_count, *call),
           Call{.outputs = views_of(call->outputs, call->output_count, *call),
                .options = options_in(call->options),
                .workspace = {static_cast<std::byte*>(context.workspace),
                              context.workspace != nullptr ? context.workspace_bytes : 0},
                .stream = context.stream,
                .status = context.status,
                .threads = static_cast<int>(std::clamp<int64_t>(context.threads, -1, INT32_MAX)),
                .parallel_for = pool_of(context)});
  });
}

Kernel make_kernel(const char* spec, const attnc_kernel_options& options) {
  Variant variant = load_variant(spec);
  const std::vector<std::string> grad = words_in(options.grad);
  if (grad.empty() && options.pass != nullptr)
    refuse("'pass' needs 'grad', to say which gradients the passes are for");
  const Pass pass =
      spec_words::meaning_of("pass", options.pass != nullptr ? options.pass : "both", spec_words::kPasses);
  return Kernel(grad.empty() ? variant : with_gradients(variant, grad, pass), options_in(options.options),
                {.schedule = Schedule::from(options_in(options.schedule)),
                 .target = options.target != nullptr ? options.target : "cpu"});
}

}  // namespace
}  // namespace attnc

const char* attnc_version() { return ATTNC_VERSION; }

const char* attnc_last_error() { return attnc::last_error().c_str(); }

int attnc_kernel_create(const char* spec, const attnc_kernel_options* options, attnc_kernel** kernel) {
  return attnc::status_of([&] {
    *attnc::given(kernel, "kernel") = nullptr;
    *kernel = new attnc_kernel{attnc::make_kernel(attnc::given(spec, "spec"),
                                                  options != nullptr ? *options : attnc_kernel_options{})};
  });
}

void attnc_kernel_destroy(attnc_kernel* kernel) { delete kernel; }

int attnc_kernel_output(const attnc_kernel* kernel, const attnc_call* call, const char* name,
                        attnc_tensor* output) {
  using namespace attnc;
  return with_call(kernel, call, [&](const Kernel& own, const Tensors& inputs, const Call& rest) {
    std::vector<std::string> known;
    for (const auto& [other, tensor] : own.outputs_for(inputs, {.options = rest.options})) {
      if (known.emplace_back(other) != given(name, "name")) continue;
      *given(output, "output") = c_tensor_of(tensor);
      return;
    }
    refuse_unknown("output", name, known);
  });
}

int attnc_kernel_workspace_size(const attnc_kernel* kernel, const attnc_call* call, size_t* bytes) {
  return attnc::with_call(kernel, call, [&](const auto& own, const auto& inputs, const auto& rest) {
    *attnc::given(bytes, "bytes") = own.workspace_size(inputs, rest);
  });
}

int attnc_kernel_prepare(const attnc_kernel* kernel, const attnc_call* call) {
  return attnc::with_call(
      kernel, call, [](const auto& own, const auto& inputs, const auto& rest) { own.prepare(inputs, rest); });
}

int attnc_kernel_run(const attnc_kernel* kernel, const attnc_call* call) {
  return attnc::with_call(kernel, call,
                          [](const auto& own, const auto& inputs, const auto& rest) { own(inputs, rest); });
}

int attnc_kernel_explain(const attnc_kernel* kernel, const attnc_call* call, int32_t status) {
  return attnc::with_call(kernel, call, [&](const auto& own, const auto& inputs, const auto& rest) {
    if (status != ATTNC_OK) attnc::refuse("{}", own.explain(status, inputs, rest));
  });
}
