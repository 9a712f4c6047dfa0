#pragma once

#include <functional>

#include "arrays.h"
#include "attnc/runtime/kernel.h"
#include "exchange.h"

namespace attnc::python {

/// How one library's tensors are taken in and given back. Any of its functions may be None.
struct Kind {
  Export form;
  /// Turns a tensor into something that can be borrowed. A ValueError of its own follows the tensor's name.
  nb::object take;
  nb::object give;
  /// Makes a tensor on a GPU from a type and a shape, so that the library's own allocator serves.
  nb::object allocate;
  /// Hears of each tensor of the caller's that a call has written to.
  nb::object mark_written;
  /// If there is one, it does the work of `take` and `give` wherever it can.
  std::optional<Exchange> exchange;
  /// Whether the caller has seen to it that DLPack can carry all that its tensors mean.
  bool is_checked;

  /// The caller must keep `tensor` alive for as long as the view.
  Borrowed borrow(std::string_view name, nb::handle tensor) const;
  /// On a GPU, `stream` is the one that writes the tensor.
  nb::object hand_over(std::string_view name, Tensor tensor, void* stream) const;
};

/// A call's Python objects, as C++ ones.
class Arguments {
 public:
  /// A NumPy scalar is a number, unless `is_input` says that the spec has an input of its name.
  using InputTest = std::function<bool(const std::string& name, const Tensors& others)>;
  Arguments(const nb::dict& arguments, const Kind& kind, const InputTest& is_input);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  void add_outputs(nb::handle outputs);
  void set_workspace(nb::handle object);
  void set_status(nb::handle object);

  Device device() const { return inputs.empty() ? Device{} : inputs.begin()->second.device(); }

  /// Refuses a call that would update an input that is read-only.
  void check_updates(const Kernel& kernel) const;

  /// The outputs as Python's objects: those that `wanted` names, in its order, or all if it is None.
  nb::dict results(Tensors outputs, nb::handle wanted) const;

  Tensors inputs;
  Call call;

 private:
  void add_input(std::string_view name, nb::handle object);
  Tensor writable(std::string_view name, nb::handle object) const;
  const Tensor& add_extra(std::string_view name, nb::handle object);
  Tensor allocate(const std::string& name, DType dtype, const Shape& shape);
  /// The caller's own object for an output, if it gave one, or if the output is an input.
  nb::handle callers_object(const std::string& name, const Tensor& output) const;
  nb::object result(const std::string& name, Tensor output) const;

  const Kind& kind_;
  std::vector<std::pair<const Tensor*, nb::object>> given_;
  std::vector<std::pair<std::string, nb::object>> allocated_;
  std::vector<std::string_view> read_only_;
  /// The workspace and the status word.
  std::vector<std::pair<Tensor, nb::object>> extras_;
};

}  // namespace attnc::python
