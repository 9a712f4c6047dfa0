#include "attnc/runtime/state.h"

#include <cstring>
#include <utility>

#include "attnc/dsl/error.h"
#include "attnc/io/messages.h"
#include "attnc/io/tensor_files.h"
#include "attnc/runtime/cache/digest.h"
#include "attnc/runtime/cuda/memory.h"
#include "attnc/runtime/problem.h"

namespace attnc {
namespace {

constexpr const char* kVersionKey = "attnc_state_version";
constexpr const char* kStateVersion = "1";
constexpr const char* kDigestKey = "attnc_state_digest";

std::string_view bytes_of(const Tensor& dense) {
  return {static_cast<const char*>(dense.data()), dense.size() * size_of(dense.dtype())};
}

/// Of row-major tensors on the host.
std::string digest_of(const Tensors& tensors) {
  std::string parts;
  for (const auto& [name, tensor] : tensors)
    parts += fmt::format("{} {} {}\n", name, describe(tensor), digest(bytes_of(tensor)));
  return digest(parts);
}

std::map<std::string, std::string> carried_by(const Algorithm& algorithm) {
  std::map<std::string, std::string> inputs;
  for (const FuncDecl* output : algorithm.outputs()) {
    if (!output->overwrites.empty() && !output->is_backward && !output->in_place)
      inputs[output->name] = output->overwrites;
  }
  if (inputs.empty()) refuse("{} has no state: none of its outputs overwrites an input", algorithm.name);
  return inputs;
}

/// The tensors of a file that `carried` names. The outputs of `attnc run` have no version or digest to check.
Tensors read_carried(const std::filesystem::path& path, const std::map<std::string, std::string>& carried) {
  Metadata metadata;
  Tensors all = read_tensors(path, &metadata);
  return within(fmt::format("'{}'", path.string()), [&] {
    const bool is_saved = metadata.contains(kVersionKey) || metadata.contains(kDigestKey);
    if (is_saved && metadata[kVersionKey] != kStateVersion)
      refuse("it is a state of version '{}', but this attnc reads version {}",
             printable(metadata[kVersionKey]), kStateVersion);
    if (is_saved && metadata[kDigestKey] != digest_of(all))
      refuse("it is damaged: its tensors do not match their digest");
    Tensors wanted;
    for (const auto& [output, input] : carried) {
      if (!all.contains(output)) refuse("it has no tensor '{}'", output);
      wanted.insert(all.extract(output));
    }
    if (is_saved && !all.empty())
      refuse("it is the state of another spec, which has '{}' too", printable(all.begin()->first));
    return wanted;
  });
}

}  // namespace

State::State(const Kernel& kernel, const Tensors& inputs) {
  const Problem problem = kernel.problem_of(inputs);
  inputs_ = carried_by(problem.algorithm);
  for (const auto& [name, input] : inputs_) {
    const FuncDecl& output = *problem.algorithm.find_func(name);
    tensors_.emplace(name, empty_on(problem.device, output.dtype, problem.shape_of(output.shape)));
  }
  reset();
}

State::State(const State& other) : inputs_(other.inputs_) {
  for (const auto& [name, tensor] : other.tensors_) {
    tensors_.emplace(name, tensor.device().is_host() ? tensor.clone()
                                                     : cuda::upload(other.on_host(tensor), tensor.device()));
  }
}

State& State::operator=(State other) noexcept {
  tensors_.swap(other.tensors_);
  inputs_.swap(other.inputs_);
  stream_ = other.stream_;
  return *this;
}

Tensors State::step(const Kernel& kernel, const Tensors& inputs, Call call) {
  Tensors all = inputs;
  for (const auto& [output, input] : inputs_) {
    const Tensor& tensor = tensors_.at(output);
    if (!all.emplace(input, tensor).second) refuse("'{}' is given, but the state provides it", input);
    if (!call.outputs.emplace(output, tensor).second)
      refuse("'{}' is given, but the state provides it", output);
  }
  Tensors outputs = kernel(all, call);
  stream_ = call.stream;
  for (const auto& [output, input] : inputs_) outputs.erase(output);
  return outputs;
}

Tensor State::on_host(const Tensor& tensor) const {
  return tensor.device().is_host() ? tensor : cuda::download(tensor, stream_);
}

void State::zero(const Tensor& tensor) const {
  if (tensor.size() == 0) return;
  if (!tensor.device().is_host()) return cuda::fill_bytes(tensor, 0, stream_);
  std::memset(tensor.data(), 0, bytes_of(tensor).size());
}

void State::reset() {
  for (const auto& [name, tensor] : tensors_) zero(tensor);
}

void State::reset(int64_t sequence) {
  for (const auto& [name, tensor] : tensors_) {
    if (tensor.rank() == 0 || sequence < 0 || sequence >= tensor.shape()[0])
      refuse("there is no sequence {} in '{}', which is {}", sequence, name, describe(tensor));
  }
  for (const auto& [name, tensor] : tensors_) zero(tensor.slice(0, sequence, sequence + 1));
}

void State::save(const std::filesystem::path& path) const {
  Tensors tensors;
  for (const auto& [name, tensor] : tensors_) tensors.emplace(name, on_host(tensor));
  write_safetensors(path, tensors, {{kVersionKey, kStateVersion}, {kDigestKey, digest_of(tensors)}});
}

void State::load(const std::filesystem::path& path) {
  Tensors loaded = read_carried(path, inputs_);
  for (auto& [name, tensor] : loaded) {
    const Tensor& own = tensors_.at(name);
    if (tensor.dtype() != own.dtype() || tensor.shape() != own.shape())
      refuse("'{}': '{}' is {}, but this state's is {}", path.string(), name, describe(tensor),
             describe(own));
    tensor = own.device().is_host() ? tensor.clone() : cuda::upload(tensor.clone(), own.device());
  }
  tensors_ = std::move(loaded);
}

Tensors read_state(const std::filesystem::path& path, const Algorithm& algorithm) {
  const std::map<std::string, std::string> carried = carried_by(algorithm);
  Tensors inputs;
  for (const auto& [output, tensor] : read_carried(path, carried)) inputs.emplace(carried.at(output), tensor);
  return inputs;
}

}  // namespace attnc
