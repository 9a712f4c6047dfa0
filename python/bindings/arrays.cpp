#include "arrays.h"

#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/runtime/cuda/streams.h"
#include "numpy_arrays.h"

namespace attnc::python {
namespace {

template <typename Array>
Tensor owning_view(std::string_view name, nb::handle source, const Array& array) {
  return view_of(name, source,
                 {.data = const_cast<void*>(static_cast<const void*>(array.data())),
                  .device = {array.device_type(), array.device_id()},
                  .ndim = static_cast<int32_t>(array.ndim()),
                  .dtype = array.dtype(),
                  .shape = const_cast<int64_t*>(array.shape_ptr()),
                  .strides = const_cast<int64_t*>(array.stride_ptr())},
                 std::make_shared<Array>(array));
}

template <typename Framework>
nb::object export_as(const Tensor& tensor) {
  size_t shape[kMaxRank];
  std::ranges::copy(tensor.shape(), shape);
  const Device device = tensor.device();
  return nb::ndarray<Framework>(tensor.data(), tensor.rank(), shape, owner_of(tensor),
                                tensor.strides().data(), dlpack_type(tensor.dtype()),
                                device.is_host() ? nb::device::cpu::value : nb::device::cuda::value,
                                std::max(device.ordinal, 0))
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

Tensor view_of(std::string_view name, nb::handle source, const nb::dlpack::dltensor& description,
               std::shared_ptr<void> owner) {
  const size_t rank = description.ndim;
  const auto dtype = std::ranges::find(kAllDTypes, description.dtype, dlpack_type);
  if (dtype == std::end(kAllDTypes)) {
    const std::string found =
        nb::hasattr(source, "dtype") ? nb::str(nb::handle(nb::getattr(source, "dtype"))).c_str() : "another";
    throw nb::type_error(
        fmt::format(
            "'{}' must have the type f16, bf16, f32, f64, fp8 (e4m3), e5m2, i8, i32, i64 or bool, not {}",
            name, found)
            .c_str());
  }
  const int place = description.device.device_type;
  const bool is_gpu = place == nb::device::cuda::value || place == nb::device::cuda_managed::value;
  if (!is_gpu && place != nb::device::cpu::value && place != nb::device::cuda_host::value)
    refuse("'{}' is on a device that is neither the CPU nor a CUDA GPU", name);
  if (rank > kMaxRank) refuse("'{}' has {} axes; the limit is {}", name, rank, kMaxRank);
  return {*dtype,
          Shape(description.shape, description.shape + rank),
          static_cast<std::byte*>(description.data) + description.byte_offset,
          Shape(description.strides, description.strides + rank),
          std::move(owner),
          is_gpu ? Device::cuda(description.device.device_id) : Device{}};
}

void refuse_sharing(std::string_view name, const nb::python_error& error) {
  throw nb::type_error(
      fmt::format("'{}' cannot be shared: {}", name, nb::str(error.value()).c_str()).c_str());
}

Borrowed borrow_array(std::string_view name, nb::handle array, nb::handle source) {
  if (nb::ndarray<> writable; nb::try_cast(array, writable, false))
    return {owning_view(name, source, writable), true};
  if (nb::ndarray<nb::ro> fixed; nb::try_cast(array, fixed, false))
    return {owning_view(name, source, fixed), false};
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

nb::capsule owner_of(Tensor tensor) {
  return {new Tensor(std::move(tensor)), [](void* held) noexcept { delete static_cast<Tensor*>(held); }};
}

nb::object export_tensor(std::string_view name, Tensor tensor, Export form, void* stream) {
  if (form == Export::NumPy) {
    require_on_host(name, tensor);
    return to_numpy_array(name, std::move(tensor));
  }
  return form == Export::Capsule ? export_as<nb::no_framework>(tensor)
                                 : nb::cast(PendingResult(std::move(tensor), stream));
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
