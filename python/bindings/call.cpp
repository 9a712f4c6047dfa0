#include "call.h"

#include <algorithm>

#include "attnc/dsl/error.h"
#include "interpreter.h"
#include "numpy_arrays.h"

namespace attnc::python {

Borrowed Kind::borrow(std::string_view name, nb::handle tensor) const {
  if (exchange) {
    if (auto view = is_checked ? exchange->view(name, tensor) : exchange->faithful_view(name, tensor))
      return {std::move(*view), true};
  } else if (form == Export::NumPy) {
    if (auto view = view_numpy_array(tensor)) return std::move(*view);
  }
  if (take.is_none()) return borrow_array(name, tensor, tensor);
  nb::object taken;
  try {
    taken = call_python(take, tensor);
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_ValueError)) refuse("'{}' {}", name, nb::str(error.value()).c_str());
    if (error.matches(PyExc_Exception)) refuse_sharing(name, error);
    throw;
  }
  return borrow_array(name, taken, tensor);
}

nb::object Kind::hand_over(std::string_view name, Tensor tensor, void* stream) const {
  if (exchange && tensor.device().is_host()) return exchange->give(std::move(tensor));
  const nb::object exported = export_tensor(name, std::move(tensor), form, stream);
  return give.is_none() ? exported : call_python(give, exported);
}

Arguments::Arguments(const nb::dict& arguments, const Kind& kind, const InputTest& is_input) : kind_(kind) {
  std::vector<std::pair<std::string_view, nb::handle>> scalars;
  given_.reserve(arguments.size());
  for (const auto& [key, value] : arguments) {
    if (value.is_none()) continue;
    const auto name = nb::cast<std::string_view>(key);
    if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr())) {
      call.options.emplace(name, option_of(name, value));
    } else if (is_numpy_scalar(value)) {
      scalars.emplace_back(name, value);
    } else {
      add_input(name, value);
    }
  }
  for (const auto& [name, value] : scalars) {
    if (is_input(std::string(name), inputs)) {
      add_input(name, value);
    } else {
      call.options.emplace(name, option_of(name, value));
    }
  }
  if (!kind.allocate.is_none()) call.allocate = [this](const auto&... form) { return allocate(form...); };
}

void Arguments::add_input(std::string_view name, nb::handle object) {
  auto [tensor, is_writable] = kind_.borrow(name, object);
  given_.emplace_back(&inputs.emplace(name, std::move(tensor)).first->second, nb::borrow(object));
  if (!is_writable) read_only_.push_back(name);
}

void Arguments::add_outputs(nb::handle outputs) {
  nb::dict named;
  named.update(outputs);
  for (const auto& [key, object] : named) {
    const std::string name = nb::str(key).c_str();
    given_.emplace_back(&call.outputs.emplace(name, writable(name, object)).first->second,
                        nb::borrow(object));
  }
}

void Arguments::set_workspace(nb::handle object) {
  const Tensor& memory = add_extra("workspace", object);
  if (!memory.is_contiguous()) refuse("'workspace' must be contiguous");
  call.workspace = {static_cast<std::byte*>(memory.data()), memory.size() * size_of(memory.dtype())};
}

void Arguments::set_status(nb::handle object) {
  const Tensor& word = add_extra("status", object);
  if (word.dtype() != DType::I32 || word.size() != 1)
    refuse("'status' is {}, but it must be one i32", describe(word));
  call.status = static_cast<int32_t*>(word.data());
}

void Arguments::check_updates(const Kernel& kernel) const {
  if (read_only_.empty()) return;
  for (const auto& [name, form] : without_gil([&] { return kernel.outputs_for(inputs, call); })) {
    for (const std::string_view input : read_only_) {
      if (form.size() > 0 && form.is(inputs.find(input)->second))
        refuse("'{}' is written to, but it is read-only", input);
    }
  }
}

nb::dict Arguments::results(Tensors outputs, nb::handle wanted) const {
  if (!kind_.mark_written.is_none()) {
    for (const auto& [tensor, object] : extras_) call_python(kind_.mark_written, object);
    for (const auto& [name, tensor] : outputs) {
      if (const nb::handle object = callers_object(name, tensor)) call_python(kind_.mark_written, object);
    }
  }
  nb::dict all;
  if (wanted.is_none()) {
    for (auto& [name, tensor] : outputs)
      all[nb::str(name.data(), name.size())] = result(name, std::move(tensor));
    return all;
  }
  for (const nb::handle name : nb::cast<nb::tuple>(wanted)) {
    const auto found = outputs.find(nb::cast<std::string_view>(name));
    if (found != outputs.end()) all[name] = result(found->first, std::move(found->second));
  }
  return all;
}

Tensor Arguments::writable(std::string_view name, nb::handle object) const {
  auto [tensor, is_writable] = kind_.borrow(name, object);
  if (!is_writable) refuse("'{}' is written to, but it is read-only", name);
  return std::move(tensor);
}

const Tensor& Arguments::add_extra(std::string_view name, nb::handle object) {
  const Tensor& tensor = extras_.emplace_back(writable(name, object), nb::borrow(object)).first;
  if (tensor.device() != device()) refuse("'{}' must be on {}, with the inputs", name, to_string(device()));
  return tensor;
}

Tensor Arguments::allocate(const std::string& name, DType dtype, const Shape& shape) {
  const GilHeld python;
  const nb::object made = call_python(kind_.allocate, nb::cast(to_string(dtype)), nb::cast(shape));
  allocated_.emplace_back(name, made);
  // The object owns the memory, so that dropping this view needs no GIL.
  return {dtype, shape, writable(name, made).data(), {}, {}, device()};
}

nb::handle Arguments::callers_object(const std::string& name, const Tensor& output) const {
  const auto own = call.outputs.find(name);
  const auto found = std::ranges::find_if(given_, [&](const auto& object) {
    return own != call.outputs.end() ? object.first == &own->second
                                     : output.data() != nullptr && object.first->is(output);
  });
  return found != given_.end() ? nb::handle(found->second) : nb::handle();
}

nb::object Arguments::result(const std::string& name, Tensor output) const {
  if (const nb::handle object = callers_object(name, output)) return nb::borrow(object);
  for (const auto& [made, object] : allocated_) {
    if (made == name) return object;
  }
  return kind_.hand_over(name, std::move(output), call.stream);
}

}  // namespace attnc::python
