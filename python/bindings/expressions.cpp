#include "attnc/dsl/print.h"
#include "bindings.h"

namespace attnc::python {
namespace {

using Unary = Expr (*)(const Expr&);
using Binary = Expr (*)(const Expr&, const Expr&);

/// In Python, / always gives a real, and // rounds down.
Expr true_quotient(const Expr& a, const Expr& b) { return to_real(a) / b; }
Expr floor_quotient(const Expr& a, const Expr& b) {
  const Expr quotient = a / b;
  return quotient.type() == Type::Int ? quotient : to_real(to_int(quotient));
}

void bind_operators(nb::class_<Expr>& expr) {
  const std::pair<std::string, Binary> arithmetic[] = {
      {"add", attnc::operator+ },
       {"sub", attnc::operator- },
        {"mul", attnc::operator* }, {"truediv", true_quotient}, {"floordiv", floor_quotient},
         {"mod", attnc::operator% },
          {"and", attnc::operator& },
           {"or", attnc::operator| },
            {"xor", attnc::operator^ },
             {"lshift", attnc::operator<< }, {"rshift", attnc::operator>> }, {"pow", pow}};
  for (const auto& [name, apply] : arithmetic) {
    expr.def(("__" + name + "__").c_str(),
             [apply = apply](const Expr& a, nb::handle b) { return apply(a, expr_of(b)); });
    expr.def(("__r" + name + "__").c_str(),
             [apply = apply](const Expr& b, nb::handle a) { return apply(expr_of(a), b); });
  }
  const std::pair<const char*, Binary> comparisons[] = {
      {"__lt__", attnc::operator<},
       {"__le__", attnc::operator<= },
        {"__gt__", attnc::operator> },
         {"__ge__", attnc::operator>= }, {"__eq__", attnc::operator== }, {"__ne__", attnc::operator!= } };
  for (const auto& [name, apply] : comparisons)
    expr.def(name, [apply = apply](const Expr& a, nb::handle b) { return apply(a, expr_of(b)); });
  const std::pair<const char*, Unary> signs[] = {
      {"__neg__", attnc::operator- }, {"__invert__", attnc::operator~}, {"__abs__", abs}};
  for (const auto& [name, apply] : signs) expr.def(name, apply);
}

void bind_functions(nb::module_& m) {
  const std::pair<const char*, Unary> unary[] = {{"exp", exp},
                                                 {"log", log},
                                                 {"tanh", tanh},
                                                 {"sqrt", sqrt},
                                                 {"sin", sin},
                                                 {"cos", cos},
                                                 {"sigmoid", sigmoid},
                                                 {"to_real", to_real},
                                                 {"to_int", to_int},
                                                 {"log1p", log1p},
                                                 {"expm1", expm1},
                                                 {"softplus", softplus},
                                                 {"log_sigmoid", log_sigmoid},
                                                 {"erf", erf},
                                                 {"stop_gradient", stop_gradient}};
  for (const auto& [name, apply] : unary)
    m.def(name, [apply = apply](nb::handle x) { return apply(expr_of(x)); }, "x"_a);
  const std::pair<const char*, Binary> binary[] = {
      {"minimum", min}, {"maximum", max}, {"ceil_div", ceil_div}, {"pow", pow}};
  for (const auto& [name, apply] : binary)
    m.def(
        name, [apply = apply](nb::handle a, nb::handle b) { return apply(expr_of(a), expr_of(b)); }, "a"_a,
        "b"_a);
  m.def(
      "clamp",
      [](nb::handle x, nb::handle low, nb::handle high) {
        return clamp(expr_of(x), expr_of(low), expr_of(high));
      },
      "x"_a, "low"_a, "high"_a);
  m.def(
      "select",
      [](nb::handle test, nb::handle yes, nb::handle no) {
        return select(expr_of(test), expr_of(yes), expr_of(no));
      },
      "condition"_a, "yes"_a, "no"_a);
  m.def(
      "round_to",
      [](std::string_view dtype, nb::handle x) { return round_to(parse_dtype(dtype), expr_of(x)); },
      "dtype"_a, "x"_a);
  m.def(
      "uniform", [](nb::handle seed, nb::handle at) { return uniform(expr_of(seed), exprs_of(at)); },
      "seed"_a, "position"_a);

  m.def(
      "cumsum", [](const Axis& axis, nb::handle value) { return cumsum(axis, expr_of(value)); }, "axis"_a,
      "value"_a);
  for (const auto& [name, apply] : {std::pair("sum", &sum), std::pair("max_over", &max_over)}) {
    m.def(
        name,
        [apply = apply](const Axis& axis, nb::handle value, nb::handle where) {
          return apply(axis, expr_of(value), expr_of(where));
        },
        "axis"_a, "value"_a, "where"_a = true);
  }
  m.def(
      "softmax",
      [](const Axis& axis, nb::handle score, nb::handle where, nb::handle sink) {
        return softmax(axis, expr_of(score), expr_of(where), expr_of(sink));
      },
      "axis"_a, "score"_a, "where"_a = true, "sink"_a = -kInfinity);
  m.def(
      "top_k",
      [](const Axis& axis, nb::handle value, nb::handle k, nb::handle where) {
        return top_k(axis, expr_of(value), expr_of(k), expr_of(where));
      },
      "axis"_a, "x"_a, "k"_a, "where"_a = true);
}

}  // namespace

void bind_expressions(nb::module_& m) {
  nb::class_<Expr> expr(m, "Expr");
  expr.def(
          "__init__", [](Expr* self, nb::handle value) { new (self) Expr(expr_of(value)); }, "value"_a)
      .def("__repr__", [](const Expr& e) { return to_string(e); })
      .def("__bool__", [](const Expr& /*e*/) -> bool {
        throw nb::type_error(
            "an expression has no value until the kernel runs; use select(), &, | and ~ in place of "
            "if, and, or and not");
      });
  // NumPy's numbers then leave their operators to these.
  expr.attr("__array_ufunc__") = nb::none();
  bind_operators(expr);

  nb::class_<Axis, Expr>(m, "Axis")
      .def(
          "__init__",
          [](Axis* self, const std::string& name, nb::handle extent, nb::handle origin) {
            new (self) Axis(name, expr_of(extent), expr_of(origin));
          },
          "name"_a, "extent"_a, "origin"_a = 0)
      .def_prop_ro("extent", [](const Axis& axis) { return axis.extent(); })
      .def("packed", &Axis::packed);
  nb::class_<Softmax, Expr>(m, "Softmax")
      .def("max", &Softmax::max)
      .def("sum", &Softmax::sum)
      .def("lse", &Softmax::lse);
  nb::class_<TopK, Expr>(m, "TopK")
      .def_prop_ro("rank", &TopK::rank)
      .def("__getitem__", [](const TopK& top, nb::handle rank) { return top(expr_of(rank)); });
  bind_functions(m);
}

}  // namespace attnc::python
