#include "numpy_arrays.h"

#include <algorithm>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace attnc::python {
namespace {

struct NumPyType {
  DType dtype;
  int number;
};
constexpr NumPyType kNumPyTypes[] = {
    {DType::F32, NPY_FLOAT32}, {DType::F16, NPY_FLOAT16}, {DType::F64, NPY_FLOAT64}, {DType::I8, NPY_INT8},
    {DType::I32, NPY_INT32},   {DType::I64, NPY_INT64},   {DType::Bool, NPY_BOOL}};

/// NumPy is slow to import, so that waits for the first call.
void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

}  // namespace

std::optional<Borrowed> view_numpy_array(nb::handle array) {
  import_numpy();
  if (!PyArray_Check(array.ptr())) return std::nullopt;
  auto* const own = reinterpret_cast<PyArrayObject*>(array.ptr());
  const auto* const type = std::ranges::find(kNumPyTypes, PyArray_TYPE(own), &NumPyType::number);
  const size_t rank = PyArray_NDIM(own);
  if (type == std::end(kNumPyTypes) || PyArray_ISBYTESWAPPED(own) || rank > kMaxRank) return std::nullopt;
  const auto element = static_cast<int64_t>(size_of(type->dtype));
  Shape strides(PyArray_STRIDES(own), PyArray_STRIDES(own) + rank);
  for (int64_t& stride : strides) {
    if (stride % element != 0) return std::nullopt;
    stride /= element;
  }
  return Borrowed{{type->dtype, Shape(PyArray_DIMS(own), PyArray_DIMS(own) + rank), PyArray_DATA(own),
                   std::move(strides)},
                  PyArray_ISWRITEABLE(own) != 0};
}

nb::object to_numpy_array(std::string_view name, Tensor tensor) {
  import_numpy();
  const auto* const type = std::ranges::find(kNumPyTypes, tensor.dtype(), &NumPyType::dtype);
  if (type == std::end(kNumPyTypes)) {
    throw nb::type_error(
        fmt::format("the output '{}' has the type {}, which NumPy lacks; pass PyTorch's tensors", name,
                    to_string(tensor.dtype()))
            .c_str());
  }
  npy_intp strides[kMaxRank];
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    strides[axis] = tensor.strides()[axis] * static_cast<npy_intp>(size_of(tensor.dtype()));
  nb::object array =
      nb::steal(PyArray_New(&PyArray_Type, static_cast<int>(tensor.rank()), tensor.shape().data(),
                            type->number, strides, tensor.data(), 0, NPY_ARRAY_WRITEABLE, nullptr));
  if (!array.is_valid() || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                                 owner_of(std::move(tensor)).release().ptr()) != 0)
    throw nb::python_error();
  return array;
}

}  // namespace attnc::python
