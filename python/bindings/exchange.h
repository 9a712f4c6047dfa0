#pragma once

#include "arrays.h"

namespace attnc::python {

/// A library's tensors through DLPack's table of C functions, which spares each tensor a capsule.
class Exchange {
 public:
  /// `table` is the library's `__dlpack_c_exchange_api__`. It serves tensors whose type is one of `types`.
  /// The two functions tell what DLPack does not: whether a tensor's elements stand for their negations, and
  /// whether it wants a gradient.
  Exchange(const nb::capsule& table, const nb::tuple& types, nb::object is_negated, nb::object learns);

  /// Nothing, if the table cannot describe the tensor. The view does not keep it alive.
  std::optional<Tensor> view(std::string_view name, nb::handle tensor) const;
  /// The same, but also nothing if the view would lose a negation or a gradient.
  std::optional<Tensor> faithful_view(std::string_view name, nb::handle tensor) const;

  /// Hands over a tensor on the host.
  nb::object give(Tensor tensor) const;

  /// Bytes that are equal for two calls whose arguments have the same names, types, ranks and devices, and,
  /// with `tells_learning`, want the same gradients. None, if an argument is anything but a tensor that can
  /// be viewed, a Python number or None.
  nb::object outline(const nb::dict& arguments, bool tells_learning) const;

 private:
  struct Table;
  bool serves(nb::handle tensor) const;
  std::optional<nb::dlpack::dltensor> describe(nb::handle tensor) const;

  const Table* table_;
  std::vector<nb::object> types_;
  nb::object is_negated_;
  nb::object learns_;
};

}  // namespace attnc::python
