#include "attnc/api/load.h"
#include "attnc/codegen/algorithm/bind.h"
#include "attnc/codegen/gradient.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/io/file.h"
#include "attnc/io/spec_json.h"
#include "attnc/io/spec_words.h"
#include "attnc/specs/catalogue.h"
#include "bindings.h"
#include "interpreter.h"

namespace attnc::python {
namespace {

/// Python may keep what it is given, so it gets a Spec of its own.
Variant variant_of(const std::string& name, const nb::callable& define, const std::string& summary) {
  check_name("a spec", name);
  // Any thread may copy a variant, or drop the last copy.
  const std::shared_ptr<nb::callable> held(new nb::callable(define), [](nb::callable* last) {
    if (Py_IsInitialized() == 0) return;
    const GilHeld python;
    delete last;
  });
  return {name, summary, [held](Spec& s) {
            const GilHeld python;
            const nb::object own = nb::cast(s, nb::rv_policy::copy);
            try {
              call_python(*held, own);
            } catch (nb::python_error& error) {
              if (!error.matches(PyExc_ValueError)) throw;
              throw PythonRefusal(std::move(error));
            }
            s = nb::cast<const Spec&>(own);
          }};
}

Config config_with(const std::vector<std::string>& inputs, const nb::dict& options) {
  Config config{.options = options_of(options)};
  for (const std::string& name : inputs) config.inputs[name];
  return config;
}

/// Refuses a misspelt option or a malformed value. Whatever may depend on the inputs waits for them.
void check_options(const Variant& variant, const nb::dict& given) {
  const auto fault_in = [&](const Config& config) -> std::optional<UserError> {
    try {
      variant.instantiate(config);
    } catch (const UserError& error) {
      if (error.kind() == UserError::Kind::UnknownName || error.kind() == UserError::Kind::BadValue)
        return error;
    }
    return std::nullopt;
  };
  const std::optional<UserError> fault = fault_in(config_with({}, given));
  if (!fault || fault_in({})) return;
  if (fault_in(config_with(variant.instantiate({}).optional_inputs, given))) throw UserError(*fault);
}

/// The options that each call may set anew, as far as that is known without the inputs.
std::vector<std::string> numeric_options(const Variant& variant, const nb::dict& given) {
  std::vector<std::string> names;
  try {
    const Algorithm algorithm = variant.instantiate(config_with({}, given));
    for (const ParamDecl& param : algorithm.params) names.push_back(param.name);
  } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): the first call says what is wrong
  }
  return names;
}

/// Works out extents from sizes that may be symbolic, as PyTorch's are while it compiles.
class Extents {
 public:
  Extents(const Algorithm& algorithm, const nb::dict& inputs, nb::callable larger)
      : larger_(std::move(larger)) {
    for (const DimSource& source : find_dim_sources(algorithm)) {
      const nb::object sizes = inputs[source.input.c_str()][1];
      const Exprs& shape = algorithm.find_input(source.input)->shape;
      if (nb::len(sizes) != shape.size())
        refuse("'{}' has {} axes, but it must have {}: [{}]", source.input, nb::len(sizes), shape.size(),
               to_string(shape));
      known_[source.dim] = (sizes[source.axis] - of(source.rest)).floor_div(nb::int_(source.factor));
    }
    for (const DimDecl& dim : algorithm.dims) {
      if (!known_.contains(dim.name)) known_[dim.name] = of(dim.example);
    }
    for (const ParamDecl& param : algorithm.params) values_[param.name] = param.value;
  }

  nb::object of(const Expr& e) const {
    switch (e.type() == Type::Int ? e.op() : Op::Const) {
      case Op::Symbol: return known_.contains(e.name()) ? known_.at(e.name()) : of(values_.at(e.name()));
      case Op::Add: return of(e[0]) + of(e[1]);
      case Op::Sub: return of(e[0]) - of(e[1]);
      case Op::Mul: return of(e[0]) * of(e[1]);
      case Op::Div: return of(e[0]).floor_div(of(e[1]));
      case Op::Max: return larger_(of(e[0]), of(e[1]));
      case Op::Min: return -larger_(-of(e[0]), -of(e[1]));
      default: return nb::int_(static_cast<int64_t>(evaluate(fixed(e), {})));
    }
  }

 private:
  /// With the present value of each symbol.
  Expr fixed(const Expr& root) const {
    return rewrite(root, [&](const Expr& e) -> Expr {
      if (e.op() != Op::Symbol) return {};
      return known_.contains(e.name()) ? Expr(nb::cast<int64_t>(nb::int_(known_.at(e.name()))))
                                       : fixed(values_.at(e.name()));
    });
  }

  nb::callable larger_;
  std::map<std::string, nb::object> known_;
  std::map<std::string, Expr> values_;
};

/// `inputs` gives each name a type and a list of sizes.
Algorithm algorithm_for(const Variant& variant, const nb::dict& options, const nb::dict& schedule,
                        const nb::dict& inputs) {
  Config config{
      .options = options_of(options), .complete = true, .pinned = Schedule::from(options_of(schedule))};
  for (const auto& [name, form] : inputs) {
    Shape shape;
    for (const nb::handle size : form[1])
      shape.push_back(nb::isinstance<nb::int_>(size) ? nb::cast<int64_t>(size) : -1);
    config.inputs[nb::cast<std::string>(name)] = {parse_dtype(nb::cast<std::string>(form[0])), shape};
  }
  return variant.instantiate(std::move(config));
}

nb::tuple interface_of(const Variant& variant, const nb::dict& options, const nb::dict& schedule,
                       const nb::dict& inputs) {
  const Algorithm algorithm = algorithm_for(variant, options, schedule, inputs);
  nb::list outputs;
  nb::list params;
  nb::list updated;
  for (const FuncDecl* output : algorithm.outputs()) {
    outputs.append(output->name);
    if (output->in_place) updated.append(output->overwrites);
  }
  for (const ParamDecl& param : algorithm.params) params.append(param.name);
  return nb::make_tuple(outputs, params, updated, algorithm.optional_inputs);
}

nb::dict output_forms(const Variant& variant, const nb::dict& options, const nb::dict& schedule,
                      const nb::dict& inputs, const nb::callable& larger) {
  const Algorithm algorithm = algorithm_for(variant, options, schedule, inputs);
  const Extents extents(algorithm, inputs, larger);
  nb::dict forms;
  for (const FuncDecl* output : algorithm.outputs()) {
    nb::list sizes;
    for (const Expr& extent : output->shape) sizes.append(extents.of(extent));
    forms[output->name.c_str()] = nb::make_tuple(to_string(output->dtype), sizes);
  }
  return forms;
}

}  // namespace

void bind_variants(nb::module_& m) {
  using Names = std::vector<std::string>;
  nb::class_<Variant>(m, "Variant")
      .def(
          "__init__",
          [](Variant* self, const std::string& name, const nb::callable& define, const std::string& summary) {
            new (self) Variant(variant_of(name, define, summary));
          },
          "name"_a, "define"_a, "summary"_a = "")
      .def_ro("name", &Variant::name)
      .def_ro("summary", &Variant::summary)
      .def("__repr__", [](const Variant& variant) { return fmt::format("<attnc.Variant {}>", variant.name); })
      .def_static("from_json", &variant_from_json, "text"_a)
      .def(
          "to_json",
          [](const Variant& variant, const Names& inputs, const nb::kwargs& options) {
            return spec_to_json(variant, config_with(inputs, options));
          },
          "inputs"_a = Names(), "options"_a)
      .def(
          "save",
          [](const Variant& variant, nb::handle path, const Names& inputs, const nb::kwargs& options) {
            write_atomically(nb::cast<std::string>(nb::module_::import_("os").attr("fspath")(path)),
                             spec_to_json(variant, config_with(inputs, options)));
          },
          "path"_a, "inputs"_a = Names(), "options"_a)
      .def(
          "show",
          [](const Variant& variant, const Names& inputs, const nb::kwargs& options) {
            const Algorithm algorithm = variant.instantiate(config_with(inputs, options));
            return print_signature(algorithm) + "\n" + print_definitions(algorithm);
          },
          "inputs"_a = Names(), "options"_a)
      .def(
          "with_gradients",
          [](const Variant& variant, const Names& inputs, std::string_view pass) {
            return with_gradients(variant, inputs, spec_words::meaning_of("pass", pass, spec_words::kPasses));
          },
          "inputs"_a, "which"_a = "both");
  m.def("specs", [] { return specs::all(); });
  m.def("load_variant", &load_variant, nb::call_guard<GilReleased>());
  m.def("check_options", check_options);
  m.def("numeric_options", numeric_options);
  m.def("interface_of", interface_of);
  m.def("output_forms", output_forms);
}

}  // namespace attnc::python
