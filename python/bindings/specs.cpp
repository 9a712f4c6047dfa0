#include "attnc/dsl/error.h"
#include "bindings.h"

namespace attnc::python {
namespace {

using TypeNames = std::optional<std::vector<std::string>>;

InputTraits traits_of(const TypeNames& types, bool broadcast, const std::optional<Domain>& domain,
                      const std::optional<Domain>& examples) {
  InputTraits traits{
      .broadcast = broadcast, .domain = domain.value_or(Domain{}), .examples = examples.value_or(Domain{})};
  if (!types) return traits;
  traits.types.clear();
  for (const std::string& name : *types) traits.types.push_back(parse_dtype(name));
  return traits;
}

void bind_tensors(nb::module_& m) {
  nb::class_<Domain> domain(m, "Domain");
  domain
      .def_static(
          "range", [](nb::handle low, nb::handle high) { return Domain::range(expr_of(low), expr_of(high)); },
          "low"_a, "high"_a)
      .def(
          "only",
          [](const Domain& self, nb::handle at, nb::handle used) {
            return self.only(exprs_of(at), expr_of(used));
          },
          "at"_a, "used"_a);
  for (const auto& [name, make] :
       {std::pair("length", &Domain::length), std::pair("index", &Domain::index),
        std::pair("offsets", &Domain::offsets), std::pair("slots", &Domain::slots)})
    domain.def_static(name, [make = make](nb::handle limit) { return make(expr_of(limit)); });

  nb::class_<Input>(m, "Input")
      .def("__getitem__", [](const Input& input, nb::handle at) { return input(exprs_of(at)); })
      .def_prop_ro("dtype", [](const Input& input) { return to_string(input.dtype()); });
  m.def("ragged", &ragged, "name"_a, "offsets"_a, "run"_a);
  m.def(
      "accumulator_of", [](std::string_view dtype) { return to_string(accumulator_of(parse_dtype(dtype))); },
      "dtype"_a);

  nb::class_<Func>(m, "Func")
      .def("__getitem__", [](const Func& func, nb::handle at) { return Expr(func(exprs_of(at))); })
      .def("__setitem__",
           [](const Func& func, nb::handle at, nb::handle value) { func(exprs_of(at)) = expr_of(value); })
      .def("pad", &Func::pad, "value"_a)
      .def("schedule",
           [](const Func& func, const nb::kwargs& choices) {
             return func.schedule(Schedule::from(options_of(choices)));
           })
      .def("overwrites", &Func::overwrites, "input"_a)
      .def("store", &Func::store)
      .def("recompute", &Func::recompute);

  nb::class_<Scan>(m, "Scan")
      .def("before", [](const Scan& scan, const nb::args& at) { return scan.before(exprs_of(at)); })
      .def("after", [](const Scan& scan, const nb::args& at) { return scan.after(exprs_of(at)); })
      .def("last", [](const Scan& scan, const nb::args& at) { return scan.last(exprs_of(at)); })
      .def(
          "update", [](const Scan& scan, nb::handle value) { scan.update(expr_of(value)); }, "value"_a)
      .def("schedule", [](const Scan& scan, const nb::kwargs& choices) {
        return scan.schedule(Schedule::from(options_of(choices)));
      });
}

}  // namespace

void bind_specs(nb::module_& m) {
  bind_tensors(m);
  using Name = const std::string&;
  nb::class_<Spec> spec(m, "Spec");
  for (const auto& [method, declare] : {std::pair("dim", &Spec::dim), std::pair("comptime", &Spec::comptime),
                                        std::pair("param", &Spec::param)})
    spec.def(method, [declare = declare](Spec& s, Name name, nb::handle value) {
      return (s.*declare)(name, expr_of(value));
    });
  const auto bind_input = [&](const char* method, auto declare) {
    spec.def(
        method,
        [declare](Spec& s, Name name, nb::handle shape, const TypeNames& types, bool broadcast,
                  const std::optional<Domain>& domain, const std::optional<Domain>& examples) {
          return (s.*declare)(name, exprs_of(shape), traits_of(types, broadcast, domain, examples));
        },
        "name"_a, "shape"_a, nb::kw_only(), "types"_a = nb::none(), "broadcast"_a = false,
        "domain"_a = nb::none(), "examples"_a = nb::none());
  };
  bind_input("input", &Spec::input);
  bind_input("optional_input", &Spec::optional_input);
  spec.def("flag", &Spec::flag, "name"_a)
      .def("choice", &Spec::choice, "name"_a, "choices"_a)
      .def(
          "optional_param",
          [](Spec& s, Name name, nb::handle kind) {
            const bool is_int = kind.is(nb::handle(&PyLong_Type));
            if (!is_int && !kind.is(nb::handle(&PyFloat_Type)))
              refuse("the kind of '{}' must be int or float", name);
            return s.optional_param(name, is_int ? Type::Int : Type::Real);
          },
          "name"_a, "kind"_a)
      .def("given_dim", &Spec::given_dim, "name"_a)
      .def("rank_of", &Spec::rank_of, "input"_a, "fallback"_a)
      .def("has", &Spec::has, "input"_a)
      .def(
          "output",
          [](Spec& s, Name name, Name dtype, nb::handle shape) {
            return s.output(name, parse_dtype(dtype), exprs_of(shape));
          },
          "name"_a, "dtype"_a, "shape"_a)
      .def("update", &Spec::update, "name"_a, "input"_a)
      .def(
          "func",
          [](Spec& s, Name name, nb::handle shape, Name dtype) {
            return s.func(name, parse_dtype(dtype), exprs_of(shape));
          },
          "name"_a, "shape"_a, "dtype"_a = "f32")
      .def(
          "scan",
          [](Spec& s, Name name, const Axis& time, nb::handle axes, nb::handle initial) {
            return s.scan(name, time, exprs_of(axes), expr_of(initial));
          },
          "name"_a, "time"_a, "axes"_a, "initial"_a = 0.0)
      .def(
          "require",
          [](Spec& s, nb::handle condition, Name message) { s.require(expr_of(condition), message); },
          "condition"_a, "message"_a);
}

}  // namespace attnc::python
