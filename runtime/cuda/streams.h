#pragma once

#include "attnc/dsl/tensor.h"

#pragma GCC visibility push(default)

/// Ordering between streams. A stream is a CUstream or a cudaStream_t, and null is the default stream.
namespace attnc::cuda {

/// Makes what is queued on `later` from here on wait for what `earlier` holds. The host does not wait.
void order_streams(Device device, void* earlier, void* later);

/// Whether what is queued on a stream goes into a graph.
bool is_capturing(Device device, void* stream);

/// A tensor that is written and freed in the order of `writer`, as one that `reader` may use.
///
/// If the streams differ, freeing it waits for the GPU, since `reader` may be gone by then.
Tensor hand_over(const Tensor& tensor, void* writer, void* reader);

}  // namespace attnc::cuda

#pragma GCC visibility pop
