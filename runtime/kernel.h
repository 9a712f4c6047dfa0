#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "attnc/codegen/cost.h"
#include "attnc/dsl/spec.h"
#include "attnc/runtime/settings.h"

#pragma GCC visibility push(default)

namespace attnc {

struct Problem;

/// What one call may bring besides its inputs.
struct Call {
  /// Where to write. Outputs that are left out are allocated. None may overlap an input or another output.
  Tensors outputs;
  /// Numeric options for this call alone, such as `scale`.
  Options options;
  /// At least Kernel::workspace_size() bytes, whose contents do not matter. If empty, the kernel uses its
  /// own. It lies where the tensors do.
  std::span<std::byte> workspace;
  /// For tensors on a GPU: the CUDA stream on which the call is queued. Null is the default stream. It must
  /// outlive the outputs that the call allocates, which are freed in its order.
  void* stream = nullptr;
  /// For tensors on a GPU: null, or a word there, such as a cuda::StatusWord's. A kernel that meets a bad
  /// offset, length or index zeroes what that affects, and raises the word to a status for Kernel::explain().
  int32_t* status = nullptr;
  /// For this call, where the kernel's settings leave them open.
  int threads = 0;
  ParallelFor parallel_for;
  /// For tensors on a GPU: the host's allocator, in place of the driver's. It makes each output that is left
  /// out, and the workspace, which has no name. A tensor must be row-major, and aligned as the driver's are.
  std::function<Tensor(const std::string& name, DType dtype, const Shape& shape)> allocate;
};

/// A variant with its options, ready to be called on tensors of any size and type that it accepts.
///
///     Kernel attention(specs::find("sdpa"), {{"causal", true}});
///     Tensor out = attention({{"q", q}, {"k", k}, {"v", v}}).at("out");
///
/// The first call with new types, compile-time dimensions or stride classes compiles a specialisation. Copies
/// share those, and any number of threads may call at once.
class Kernel {
 public:
  explicit Kernel(Variant variant, Options options = {}, Settings settings = {});

  /// Runs the kernel and gives every output. A mistake throws a UserError before anything is written.
  ///
  /// With tensors on a GPU, it only queues the work. Given all its outputs and a workspace, it then neither
  /// allocates device memory nor waits.
  Tensors operator()(const Tensors& inputs, const Call& call = {}) const;

  /// Compiles and loads whatever a call like this needs, without running it.
  void prepare(const Tensors& inputs, const Call& call = {}) const;

  /// The outputs of a call like this. Those that it would allocate have a type and a shape, but no memory.
  Tensors outputs_for(const Tensors& inputs, const Call& call = {}) const;

  /// The bytes of workspace that a call like this needs. It depends on shapes, never on contents.
  size_t workspace_size(const Tensors& inputs, const Call& call = {}) const;

  /// The work and the buffers of each stage of a call like this. It compiles nothing.
  Cost cost(const Tensors& inputs, const Call& call = {}) const;

  /// Says what was wrong with the inputs of a call like this, given what it left in Call::status.
  std::string explain(int32_t status, const Tensors& inputs, const Call& call = {}) const;

 private:
  friend class State;
  /// The problem that a call poses.
  Problem problem_of(const Tensors& inputs) const;

  class Dispatcher;
  std::shared_ptr<Dispatcher> dispatcher_;
};

}  // namespace attnc

#pragma GCC visibility pop
