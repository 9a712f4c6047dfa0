#include "attnc/codegen/cost.h"

#include <fmt/format.h>

#include "bindings.h"

namespace attnc::python {

void bind_cost(nb::module_& m) {
  nb::class_<Amount>(m, "Amount")
      .def_ro("formula", &Amount::formula)
      .def_ro("value", &Amount::value)
      .def("__float__", [](const Amount& amount) { return amount.value; })
      .def("__repr__",
           [](const Amount& amount) { return fmt::format("{} ({})", amount.value, amount.formula); });
  nb::class_<Cost::Buffer>(m, "BufferCost")
      .def_ro("name", &Cost::Buffer::name)
      .def_ro("bytes", &Cost::Buffer::bytes);
  nb::class_<Cost::Stage>(m, "StageCost")
      .def_ro("writes", &Cost::Stage::writes)
      .def_ro("flops", &Cost::Stage::flops)
      .def_ro("buffers", &Cost::Stage::buffers)
      .def_ro("dots", &Cost::Stage::dots)
      .def_ro("matrix_dots", &Cost::Stage::matrix_dots);
  nb::class_<Cost>(m, "Cost")
      .def_ro("stages", &Cost::stages)
      .def_ro("flops", &Cost::flops)
      .def_ro("workspace", &Cost::workspace)
      .def_ro("warnings", &Cost::warnings)
      .def("__repr__", [](const Cost& cost) { return to_string(cost); });
}

}  // namespace attnc::python
