#pragma once

#include <nanobind/ndarray.h>

#include "bindings.h"

namespace attnc::python {

nb::dlpack::dtype dlpack_type(DType dtype);
/// A view of the memory of `source`, which DLPack has described. It keeps `owner` alive.
Tensor view_of(std::string_view name, nb::handle source, const nb::dlpack::dltensor& description,
               std::shared_ptr<void> owner = {});

/// A view of another library's array.
struct Borrowed {
  Tensor tensor;
  bool is_writable;
};
/// Uses DLPack or the buffer protocol. `array` is `source`, or a capsule that was made of it.
Borrowed borrow_array(std::string_view name, nb::handle array, nb::handle source);
/// Throws a TypeError with the reason that an array's own library gave.
[[noreturn]] void refuse_sharing(std::string_view name, const nb::python_error& error);

/// The forms in which a result is handed over, none with a copy.
enum class Export : uint8_t { NumPy, Capsule, DLPack };
/// On a GPU, `stream` is the one that writes it.
nb::object export_tensor(std::string_view name, Tensor tensor, Export form, void* stream);
/// An object that keeps a tensor's memory alive.
nb::capsule owner_of(Tensor tensor);

/// The stream that Python knows by this number.
void* stream_of(uintptr_t handle);

}  // namespace attnc::python
