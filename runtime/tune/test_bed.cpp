#include "attnc/runtime/tune/test_bed.h"

#include <cstring>
#include <thread>

#include "attnc/dsl/error.h"
#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/check.h"
#include "attnc/runtime/cuda/memory.h"
#include "attnc/runtime/samples.h"

namespace attnc {
namespace {

Tensor on_host(const Tensor& tensor) { return tensor.device().is_host() ? tensor : cuda::download(tensor); }

Tensor copy_to(Device device, const Tensor& tensor) {
  return device.is_host() ? scratch_copy(tensor) : cuda::upload(on_host(tensor), device);
}

/// These bits are NaN in every float type, so an element that is never written cannot pass a check.
void spoil(const Tensor& output) {
  constexpr uint8_t kByte = 0xff;
  if (!output.device().is_host()) return cuda::fill_bytes(output, kByte);
  std::memset(output.data(), kByte, output.size() * size_of(output.dtype()));
}

}  // namespace

TestBed::TestBed(const Variant& variant, const Options& options, const Problem& problem,
                 const Tensors& inputs, Settings settings, Device device)
    : variant_(variant),
      options_(options),
      problem_(problem),
      settings_(std::move(settings)),
      device_(device),
      meter_(meter_for(device)) {
  // A trial that tuned on first use would never end.
  settings_.tune_seconds = 0;
  for (const auto& [name, tensor] : inputs) inputs_.emplace(name, copy_to(device, tensor));
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    if (!output->in_place)
      call_.outputs.emplace(output->name, empty_on(device, output->dtype, problem.shape_of(output->shape)));
  }
}

const std::shared_future<TestBed::Compiled>& TestBed::compile(const Schedule& schedule, std::launch policy) {
  std::shared_future<Compiled>& slot = compiled_[to_string(schedule)];
  if (slot.valid()) return slot;
  Settings pinned = settings_;
  pinned.schedule = schedule;
  return slot = std::async(policy, [this, pinned] {
           const Kernel kernel(variant_, options_, pinned);
           return Compiled{kernel, kernel.workspace_size(inputs_)};
         });
}

bool TestBed::accepts(const Schedule& schedule, std::span<const Schedule> upcoming) {
  if (!device_.is_host() && !compiled_.contains(to_string(schedule))) {
    const size_t idle = std::max(std::thread::hardware_concurrency(), 1U) - 1;
    for (const Schedule& next : upcoming.first(std::min(idle, upcoming.size())))
      compile(next, std::launch::async);
    compile(schedule).wait();
    // No compiler runs beside a trial, where it could keep the host from queueing calls in time.
    for (const auto& [text, compiled] : compiled_) compiled.wait();
  }
  try {
    compile(schedule).get();
    return true;
  } catch (const UserError&) {
    return false;
  }
}

std::function<void()> TestBed::call_with(const Schedule& schedule) {
  const auto& [kernel, bytes] = compile(schedule).get();
  if (bytes > call_.workspace.size()) {
    workspace_ = empty_on(device_, DType::I8, {static_cast<int64_t>(bytes)});
    call_.workspace = {static_cast<std::byte*>(workspace_.data()), bytes};
  }
  return [this, kernel = kernel] { kernel(inputs_, call_); };
}

Timer TestBed::timer_for(const Schedule& schedule) { return Timer(call_with(schedule), meter_); }

void TestBed::verify(const Schedule& schedule) {
  constexpr int64_t kSteps = kCheckSteps / 8;
  Tensors inputs;
  for (const auto& [name, sample] : sample_inputs(problem_, Sampling::Full)) {
    const Tensor& tensor = inputs_.at(name);
    const bool is_replaced = is_float(tensor.dtype()) || tensor.dtype() == DType::I8;
    const Tensor& seen =
        inputs.emplace(name, is_replaced ? empty_like(tensor) : on_host(tensor)).first->second;
    if (is_replaced) copy_elements(sample, seen);
  }
  thin_gradients(problem_, inputs, kSteps);
  inputs_ = device_.is_host() ? spare_inputs(problem_, inputs) : cuda::upload(inputs, device_);
  for (const auto& [name, output] : call_.outputs) spoil(output);
  call_with(schedule)();
  Tensors outputs;
  for (const FuncDecl* output : problem_.algorithm.outputs()) {
    outputs.emplace(output->name, on_host(output->in_place ? inputs_.at(output->overwrites)
                                                           : call_.outputs.at(output->name)));
  }
  std::vector<OutputCheck> checks = check_outputs(problem_, inputs, outputs, kSteps);
  allow_for(schedule, problem_, checks);
  for (const OutputCheck& check : checks) {
    if (check.passed()) continue;
    throw Error(fmt::format("{} gives a wrong result with the schedule '{}', so nothing is stored\n  {}",
                            variant_.name, to_string(schedule), to_string(check)));
  }
}

}  // namespace attnc
