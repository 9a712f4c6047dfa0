#include "arrays.h"

#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/runtime/cuda/streams.h"

namespace attnc::python {
namespace {

nb::dlpack::dtype dlpack_type(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const auto code = dtype == DType::BF16   ? Bfloat
                    : dtype == DType::F8   ? Float8_E4M3FN
                    : dtype == DType::E5M2 ? Float8_E5M2
                    : dtype == DType::Bool ? Bool
                    : is_float(dtype)      ? Float
                                           : Int;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

template <typename Array>
Tensor view_of(std::string_view name, nb::handle source, const Array& array) {
  const auto dtype = std::ranges::find(kAllDTypes, array.dtype(), dlpack_type);
  if (dtype == std::end(kAllDTypes)) {
    const std::string found =
        nb::hasattr(source, "dtype") ? nb::str(nb::handle(nb::getattr(source, "dtype"))).c_str() : "another";
    throw nb::type_error(
        fmt::format(
            "'{}' must have the type f16, bf16, f32, f64, fp8 (e4m3), e5m2, i8, i32, i64 or bool, not {}",
            name, found)
            .c_str());
  }
  const int place = array.device_type();
  const bool is_gpu = place == nb::device::cuda::value || place == nb::device::cuda_managed::value;
  if (!is_gpu && place != nb::device::cpu::value && place != nb::device::cuda_host::value)
    refuse("'{}' is on a device that is neither the CPU nor a CUDA GPU", name);
  if (array.ndim() > kMaxRank) refuse("'{}' has {} axes; the limit is {}", name, array.ndim(), kMaxRank);
  return {*dtype,
          Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          array.data(),
          Shape(array.stride_ptr(), array.stride_ptr() + array.ndim()),
          std::make_shared<Array>(array),
          is_gpu ? Device::cuda(array.device_id()) : Device{}};
}

template <typename Framework>
nb::object export_as(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  size_t shape[kMaxRank];
  std::ranges::copy(tensor.shape(), shape);
  const Device device = tensor.device();
  return nb::ndarray<Framework>(
             tensor.data(), tensor.rank(), shape, owner, tensor.strides().data(), dlpack_type(tensor.dtype()),
             device.is_host() ? nb::device::cpu::value : nb::device::cuda::value, std::max(device.ordinal, 0))
      .cast();
}

/// A result on its way to another library, which says on which stream it will read it.
class PendingResult {
 public:
  PendingResult(Tensor tensor, void* stream) : tensor_(std::move(tensor)), stream_(stream) {}

  /// As DLPack has it, None is the default stream, and -1 asks for no ordering.
  nb::object share(std::optional<intptr_t> reader, const nb::kwargs& others) const {
    const bool is_ordered = !tensor_.device().is_host() && reader != -1;
    const Tensor shared =
        is_ordered ? cuda::hand_over(tensor_, stream_, stream_of(reader.value_or(0))) : tensor_;
    return export_as<nb::array_api>(shared).attr("__dlpack__")(**others);
  }

  nb::object device() const { return export_as<nb::array_api>(tensor_).attr("__dlpack_device__")(); }

 private:
  Tensor tensor_;
  void* stream_;
};

}  // namespace

void refuse_sharing(std::string_view name, const nb::python_error& error) {
  throw nb::type_error(
      fmt::format("'{}' cannot be shared: {}", name, nb::str(error.value()).c_str()).c_str());
}

Borrowed borrow_array(std::string_view name, nb::handle array, nb::handle source) {
  if (nb::ndarray<> writable; nb::try_cast(array, writable, false))
    return {view_of(name, source, writable), true};
  if (nb::ndarray<nb::ro> fixed; nb::try_cast(array, fixed, false))
    return {view_of(name, source, fixed), false};
  // Its own library knows best why it cannot be shared.
  if (nb::hasattr(array, "__dlpack__")) {
    try {
      array.attr("__dlpack__")();
    } catch (const nb::python_error& error) {
      refuse_sharing(name, error);
    }
  }
  refuse_type(fmt::format("'{}'", name), array, "a NumPy array or a DLPack tensor");
}

nb::object export_tensor(const Tensor& tensor, Export form, void* stream) {
  if (form == Export::NumPy) return export_as<nb::numpy>(tensor);
  return form == Export::Capsule ? export_as<nb::no_framework>(tensor)
                                 : nb::cast(PendingResult(tensor, stream));
}

void* stream_of(uintptr_t handle) {
  return reinterpret_cast<void*>(handle);  // NOLINT(performance-no-int-to-ptr): a handle
}

void bind_arrays(nb::module_& m) {
  nb::enum_<Export>(m, "Export")
      .value("NUMPY", Export::NumPy)
      .value("CAPSULE", Export::Capsule)
      .value("DLPACK", Export::DLPack);
  nb::class_<PendingResult>(m, "_PendingResult")
      .def("__dlpack__", &PendingResult::share, "stream"_a = nb::none(), "others"_a)
      .def("__dlpack_device__", &PendingResult::device);
}

}  // namespace attnc::python
