#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "attnc/dsl/error.h"
#include "attnc/dsl/spec.h"

/// The module attnc._core. python/attnc/_core.pyi declares its types, and _core's users document it.
namespace attnc::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_expressions(nb::module_& m);
void bind_specs(nb::module_& m);
void bind_blocks(nb::module_& m);
void bind_variants(nb::module_& m);
void bind_arrays(nb::module_& m);
void bind_exchange(nb::module_& m);
void bind_cost(nb::module_& m);
void bind_kernels(nb::module_& m);
void bind_ring(nb::module_& m);

/// A ValueError from a Python variant. C++ takes it for the refusal that it is, and Python gets it back with
/// its traceback.
struct PythonRefusal : UserError {
  explicit PythonRefusal(nb::python_error error)
      : UserError(nb::str(error.value()).c_str()),
        original(std::make_shared<nb::python_error>(std::move(error))) {}

  std::shared_ptr<nb::python_error> original;
};

/// Throws a TypeError that says what `value` is, and what it must be.
[[noreturn]] void refuse_type(std::string_view name, nb::handle value, std::string_view wanted);

bool is_numpy_scalar(nb::handle value);

/// An expression, or a Python number or boolean as one.
Expr expr_of(nb::handle value);
/// None gives an undefined one.
Expr optional_expr_of(nb::handle value);
/// A tuple or a list of them, or one alone.
Exprs exprs_of(nb::handle values);

Option option_of(std::string_view name, nb::handle value);
/// Entries that are None are left out.
Options options_of(const nb::dict& options);

}  // namespace attnc::python
