#include "exchange.h"

#include <algorithm>

#include "interpreter.h"

namespace attnc::python {
namespace {

// nanobind declares DLPack's tensor, but not the structures around it.

struct DLPackVersion {
  uint32_t major = nb::dlpack::major_version;
  uint32_t minor = nb::dlpack::minor_version;
};

/// DLManagedTensorVersioned.
struct ManagedTensor {
  DLPackVersion version;
  void* context;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

/// A tensor that another library holds.
struct Gift {
  Tensor tensor;
  ManagedTensor managed;
};

bool holds(nb::handle test, nb::handle tensor) { return call_python(test, tensor).is(nb::handle(Py_True)); }

template <typename Value>
void append_bytes(std::string& text, const Value& value) {
  text.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

/// DLPackExchangeAPI, up to the last function that is used here. Each gives 0, or sets Python's error.
struct Exchange::Table {
  DLPackVersion version;
  void* older_table;
  void* allocate;
  void* to_managed;
  int (*from_managed)(ManagedTensor* stolen, void** object);
  /// May be null.
  int (*describe)(void* object, nb::dlpack::dltensor* description);
};

Exchange::Exchange(const nb::capsule& table, const nb::tuple& types, nb::object is_negated, nb::object learns)
    : table_(static_cast<const Table*>(table.data("dlpack_exchange_api"))),
      is_negated_(std::move(is_negated)),
      learns_(std::move(learns)) {
  if (table_->version.major != nb::dlpack::major_version || table_->describe == nullptr)
    refuse("DLPack {}.{} has no table that attnc can use", table_->version.major, table_->version.minor);
  for (const nb::handle type : types) types_.push_back(nb::borrow(type));
}

bool Exchange::serves(nb::handle tensor) const {
  return std::ranges::any_of(types_, [&](const nb::object& type) { return type.is(tensor.type()); });
}

std::optional<nb::dlpack::dltensor> Exchange::describe(nb::handle tensor) const {
  nb::dlpack::dltensor description;
  if (table_->describe(tensor.ptr(), &description) == 0) return description;
  PyErr_Clear();  // The slower way refuses it too, and says why.
  return std::nullopt;
}

std::optional<Tensor> Exchange::view(std::string_view name, nb::handle tensor) const {
  const auto description = serves(tensor) ? describe(tensor) : std::nullopt;
  if (!description) return std::nullopt;
  return view_of(name, tensor, *description);
}

std::optional<Tensor> Exchange::faithful_view(std::string_view name, nb::handle tensor) const {
  if (!serves(tensor) || holds(is_negated_, tensor) || holds(learns_, tensor)) return std::nullopt;
  return view(name, tensor);
}

nb::object Exchange::give(Tensor tensor) const {
  auto* const gift = new Gift{std::move(tensor)};
  gift->managed = {.context = gift,
                   .deleter = [](ManagedTensor* managed) { delete static_cast<Gift*>(managed->context); },
                   .tensor = {.data = gift->tensor.data(),
                              .device = {nb::device::cpu::value, 0},
                              .ndim = static_cast<int32_t>(gift->tensor.rank()),
                              .dtype = dlpack_type(gift->tensor.dtype()),
                              .shape = const_cast<int64_t*>(gift->tensor.shape().data()),
                              .strides = const_cast<int64_t*>(gift->tensor.strides().data())}};
  void* object = nullptr;
  if (table_->from_managed(&gift->managed, &object) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

nb::object Exchange::outline(const nb::dict& arguments, bool tells_learning) const {
  constexpr size_t kUsualBytes = 32;
  std::string text;
  text.reserve(arguments.size() * kUsualBytes);
  for (const auto& [key, value] : arguments) {
    if (value.is_none()) continue;
    const auto name = nb::cast<std::string_view>(key);
    append_bytes(text, name.size());
    text += name;
    if (PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr())) {
      text += PyLong_CheckExact(value.ptr()) ? 'i' : 'r';
      continue;
    }
    const auto description = serves(value) && !holds(is_negated_, value) ? describe(value) : std::nullopt;
    if (!description) return nb::none();
    text += tells_learning && holds(learns_, value) ? 'g' : 't';
    append_bytes(text, description->dtype);
    append_bytes(text, description->ndim);
    append_bytes(text, description->device);
  }
  return nb::bytes(text.data(), text.size());
}

void bind_exchange(nb::module_& m) {
  nb::class_<Exchange>(m, "Exchange")
      .def(nb::init<const nb::capsule&, const nb::tuple&, nb::object, nb::object>())
      .def("outline", &Exchange::outline);
}

}  // namespace attnc::python
