#pragma once

#include <nanobind/ndarray.h>

#include "bindings.h"

namespace attnc::python {

/// A view of another library's array, through DLPack or the buffer protocol. It keeps the array alive.
struct Borrowed {
  Tensor tensor;
  bool is_writable;
};
/// `array` is `source`, or a capsule that was made of it.
Borrowed borrow_array(std::string_view name, nb::handle array, nb::handle source);
/// Throws a TypeError with the reason that an array's own library gave.
[[noreturn]] void refuse_sharing(std::string_view name, const nb::python_error& error);

/// The forms in which a result is handed over, none with a copy.
enum class Export : uint8_t { NumPy, Capsule, DLPack };
/// On a GPU, `stream` is the one that writes it.
nb::object export_tensor(const Tensor& tensor, Export form, void* stream);

/// The stream that Python knows by this number.
void* stream_of(uintptr_t handle);

}  // namespace attnc::python
