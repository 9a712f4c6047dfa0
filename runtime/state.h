#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "attnc/runtime/kernel.h"

#pragma GCC visibility push(default)

namespace attnc {

/// The tensors that a spec carries from one call to the next: each output that overwrites an input.
///
///     State state(prefill, prompt);
///     state.step(prefill, prompt);
///     State checkpoint = state;
///     Tensor out = state.step(decode, token).at("out");
///     state = checkpoint;
///
/// A copy has tensors of its own. One object serves one thread at a time.
class State {
 public:
  /// Zeros, shaped for calls of `kernel` with the batch and types of `inputs`, and lying where those do.
  State(const Kernel& kernel, const Tensors& inputs);
  State(const State& other);
  State(State&&) noexcept = default;
  State& operator=(State other) noexcept;
  ~State() = default;

  /// Calls any kernel that takes this state, which is updated in place. Gives the other outputs. A call that
  /// is refused leaves the state as it was.
  Tensors step(const Kernel& kernel, const Tensors& inputs, Call call = {});

  /// Zeroes the whole state, or one position of each tensor's first axis.
  void reset();
  void reset(int64_t sequence);

  /// On failure nothing is left behind, and an older file is kept.
  void save(const std::filesystem::path& path) const;
  /// Takes what save() or `attnc run` wrote. A file that is damaged or does not fit is refused, and changes
  /// nothing.
  void load(const std::filesystem::path& path);

  /// By the names of the outputs.
  const Tensors& tensors() const { return tensors_; }

 private:
  Tensor on_host(const Tensor& tensor) const;
  void zero(const Tensor& tensor) const;

  Tensors tensors_;
  /// For each output, the input that it overwrites.
  std::map<std::string, std::string> inputs_;
  /// That of the last step, which anything else waits for.
  void* stream_ = nullptr;
};

/// The inputs that continue `algorithm` from a file that State::save() or `attnc run` wrote.
Tensors read_state(const std::filesystem::path& path, const Algorithm& algorithm);

}  // namespace attnc

#pragma GCC visibility pop
