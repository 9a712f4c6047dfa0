#pragma once

#include "arrays.h"

/// NumPy's arrays through its C interface, which is several times as quick as DLPack or a buffer.
namespace attnc::python {

/// Nothing, for another library's tensor, or for an array whose type or strides no kernel takes. The view
/// does not keep the array alive.
std::optional<Borrowed> view_numpy_array(nb::handle array);

/// Hands over a tensor on the host.
nb::object to_numpy_array(std::string_view name, Tensor tensor);

}  // namespace attnc::python
