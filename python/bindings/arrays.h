#pragma once

#include <nanobind/ndarray.h>

#include "bindings.h"

namespace attnc::python {

/// A view of another library's array, through DLPack or the buffer protocol. It keeps the array alive.
struct Borrowed {
  Tensor tensor;
  bool is_writable;
};
Borrowed borrow_array(std::string_view name, nb::handle array);

/// The forms in which a result is handed over, none with a copy.
enum class Export : uint8_t { NumPy, Capsule, DLPack };
nb::object export_tensor(const Tensor& tensor, Export form);

}  // namespace attnc::python
