#include "attnc/api/c.h"
#include "attnc/dsl/error.h"
#include "attnc/runtime/kernel_cache.h"
#include "bindings.h"
#include "interpreter.h"

namespace attnc::python {
namespace {

bool is_boolean(nb::handle value) {
  return nb::isinstance<nb::bool_>(value) ||
         (is_numpy_scalar(value) && nb::isinstance<nb::bool_>(value.attr("item")()));
}
bool is_integer(nb::handle value) { return PyIndex_Check(value.ptr()) != 0; }
bool is_real(nb::handle value) { return nb::isinstance(value, nb::module_::import_("numbers").attr("Real")); }

int64_t integer_of(std::string_view name, nb::handle value) {
  int64_t integer = 0;
  if (!nb::try_cast(nb::int_(value), integer))
    refuse("{} is {}, which does not fit in 64 bits", name, nb::str(value).c_str());
  return integer;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const PythonRefusal& error) {
    error.original->restore();
  } catch (const UserError& error) {
    const std::string message = error.what();  // It may quote a file's bytes.
    const nb::object raised = nb::handle(PyExc_ValueError)(
        nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace")));
    raised.attr("kind") = std::string(to_string(error.kind()));
    PyErr_SetObject(PyExc_ValueError, raised.ptr());
  }
}

nb::dict describe_cache() {
  const CacheInfo info = cache_info();
  nb::dict facts;
  facts["folder"] = info.folder.string();
  facts["entries"] = info.entries;
  facts["bytes"] = info.bytes;
  facts["limit"] = info.limit;
  facts["compilations"] = info.compilations;
  facts["memory_hits"] = info.memory_hits;
  facts["disk_hits"] = info.disk_hits;
  return facts;
}

}  // namespace

void refuse_type(std::string_view name, nb::handle value, std::string_view wanted) {
  throw nb::type_error(
      fmt::format("{} is of type {}, but it must be {}", name, nb::inst_name(value).c_str(), wanted).c_str());
}

bool is_numpy_scalar(nb::handle value) {
  // Tensors are sequences, so they leave at the first test.
  return PySequence_Check(value.ptr()) == 0 && PyObject_CheckBuffer(value.ptr()) != 0 &&
         nb::isinstance(value, nb::module_::import_("numpy").attr("generic"));
}

Expr expr_of(nb::handle value) {
  if (nb::isinstance<Expr>(value)) return nb::cast<Expr>(value);
  if (is_boolean(value)) return static_cast<bool>(nb::bool_(value));
  if (!is_real(value)) refuse_type("an operand", value, "an expression or a number");
  return is_integer(value) ? Expr(integer_of("an operand", value)) : Expr(nb::cast<double>(value));
}

Expr optional_expr_of(nb::handle value) { return value.is_none() ? Expr() : expr_of(value); }

Exprs exprs_of(nb::handle values) {
  if (!nb::isinstance<nb::tuple>(values) && !nb::isinstance<nb::list>(values)) return {expr_of(values)};
  Exprs all;
  for (const nb::handle value : values) all.push_back(expr_of(value));
  return all;
}

Option option_of(std::string_view name, nb::handle value) {
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  if (is_boolean(value)) return static_cast<bool>(nb::bool_(value));
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (int64_t integer = 0; nb::try_cast(value, integer, false)) return integer;
  if (!is_real(value))
    refuse_type(fmt::format("the option '{}'", name), value, "a number, a boolean or a string");
  return is_integer(value) ? Option(integer_of(fmt::format("'{}'", name), value))
                           : Option(nb::cast<double>(value));
}

Options options_of(const nb::dict& options) {
  Options all;
  for (const auto& [key, value] : options) {
    const std::string name = nb::str(key).c_str();
    if (!value.is_none()) all[name] = option_of(name, value);
  }
  return all;
}

}  // namespace attnc::python

NB_MODULE(_core, m) {
  using namespace attnc::python;
  // Kernels hold their variants' Python functions where the collector cannot see them.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  wait_for_calls_at_exit();
  m.attr("__version__") = attnc_version();
  m.def("cache_info", describe_cache,
        "Where the kernel cache is, what it holds, and how this process came by its kernels.");
  m.def("clear_cache", attnc::clear_cache,
        "Removes the compiled kernels from the disk. Tuning results stay.");
  bind_expressions(m);
  bind_specs(m);
  bind_blocks(m);
  bind_variants(m);
  bind_arrays(m);
  bind_exchange(m);
  bind_cost(m);
  bind_kernels(m);
  bind_ring(m);
}
