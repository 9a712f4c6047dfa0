#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/io/spec_json.h"
#include "attnc/io/spec_words.h"

namespace attnc {
namespace {

using Document = nlohmann::ordered_json;
using namespace spec_words;

Document real_to_json(double number) {
  return std::isfinite(number) ? Document(number) : Document(fmt::format("{}", number));
}

bool rounds_to(DType dtype, const Expr& e) {
  return e.op() == Op::RoundTo && static_cast<DType>(e.integer()) == dtype;
}

/// Writes all of an algorithm but its types. An expression becomes its place in one list of nodes.
class MathsWriter {
 public:
  /// The roundings to the type of `lead`, if it is given, follow that input's type.
  explicit MathsWriter(const InputDecl* lead) : lead_(lead) {}

  Document write(const Algorithm& algorithm) {
    Document out;
    const auto list = [&](const char* key, const auto& declarations) {
      out[key] = Document::array();
      for (const auto& declaration : declarations) out[key].push_back(entry(declaration));
    };
    list("dims", algorithm.dims);
    list("params", algorithm.params);
    list("inputs", algorithm.inputs);
    list("funcs", algorithm.funcs);
    list("requirements", algorithm.requirements);
    out["nodes"] = nodes_;
    return out;
  }

 private:
  Document entry(const DimDecl& dim) {
    return {{"name", dim.name}, {"comptime", dim.comptime}, {"example", node(dim.example)}};
  }
  Document entry(const ParamDecl& param) { return {{"name", param.name}, {"default", node(param.value)}}; }
  Document entry(const Requirement& requirement) {
    return {{"condition", node(requirement.condition)}, {"message", requirement.message}};
  }

  Document entry(const Domain& domain) {
    Document out = {
        {"kind", word_for(domain.kind, kDomains)}, {"low", node(domain.low)}, {"high", node(domain.high)}};
    if (!domain.axes.empty() || !domain.where.is(true)) {
      out["axes"] = nodes(domain.axes);
      out["where"] = node(domain.where);
    }
    return out;
  }

  Document entry(const InputDecl& input) {
    Document out = {{"name", input.name}, {"shape", nodes(input.shape)}};
    if (input.broadcast) out["broadcast"] = true;
    if (input.domain.kind != Domain::Kind::Any) out["domain"] = entry(input.domain);
    if (input.examples.kind != Domain::Kind::Any) out["examples"] = entry(input.examples);
    return out;
  }

  Document entry(const FuncDecl& func) {
    Document out = {{"name", func.name}, {"kind", word_for(func.placement, kPlacements)}};
    if (func.placement != Placement::Scan && !func.in_place) out["shape"] = nodes(func.shape);
    out["indices"] = nodes(func.indices);
    out["value"] = node(func.value);
    if (func.initial.defined()) out["initial"] = node(func.initial);
    if (func.padding != 0) out["padding"] = real_to_json(func.padding);
    if (!func.overwrites.empty()) out[func.in_place ? "updates" : "overwrites"] = func.overwrites;
    if (func.schedule != Schedule{}) out["schedule"] = to_string(func.schedule);
    return out;
  }

  Document nodes(const Exprs& list) {
    Document places = Document::array();
    for (const Expr& e : list) places.push_back(node(e));
    return places;
  }

  size_t node(const Expr& e) {
    // As in the language, a softmax stands for its weight.
    if (e.op() == Op::SoftmaxWeight) return node(e[0]);
    if (const auto found = places_.find(e); found != places_.end()) return found->second;
    Document out = {{"op", word_for(e.op(), kOps)}};
    if (e.is_const()) {
      out["type"] = word_for(e.type(), kTypes);
      out["value"] = e.type() == Type::Real ? real_to_json(e.number()) : Document(e.integer());
    }
    if (lead_ != nullptr && rounds_to(lead_->dtype, e)) {
      out["dtype_of"] = lead_->name;
    } else if (e.op() == Op::RoundTo) {
      out["dtype"] = to_string(static_cast<DType>(e.integer()));
    }
    if (!e.name().empty()) out["name"] = e.name();
    if (!e.operands().empty()) out["args"] = nodes(e.operands());
    nodes_.push_back(std::move(out));
    return places_[e] = nodes_.size() - 1;
  }

  const InputDecl* lead_;
  Document nodes_ = Document::array();
  ExprMap<size_t> places_;
};

bool has_same_maths(const Algorithm& a, const Algorithm& b) {
  const auto expressions = [](const Algorithm& algorithm) {
    Exprs all;
    algorithm.map([&](const Expr& e) { return all.emplace_back(e); });
    return all;
  };
  return std::ranges::equal(expressions(a), expressions(b), &Expr::same) &&
         std::ranges::equal(a.inputs, b.inputs, {}, &InputDecl::name, &InputDecl::name) &&
         std::ranges::equal(a.funcs, b.funcs, {}, &FuncDecl::name, &FuncDecl::name);
}

Algorithm with_roundings_moved(const Algorithm& algorithm, DType from, DType to) {
  return algorithm.map([&](const Expr& root) {
    return rewrite(root, {}, [&](const Expr& e) { return rounds_to(from, e) ? round_to(to, e[0]) : Expr(); });
  });
}

/// Finds the other types that a spec takes, by asking it.
class TypeProber {
 public:
  /// With `roundings_follow`, what the saved maths round to the leading input's type follows that type.
  TypeProber(const Variant& variant, Config config, const Algorithm& saved, bool roundings_follow)
      : variant_(variant), config_(std::move(config)), saved_(saved), roundings_follow_(roundings_follow) {}

  /// One row for each type of the leading input, the saved one first.
  Document rows() const {
    Document rows = Document::array({row(saved_)});
    if (saved_.inputs.empty()) return rows;
    const DType lead = saved_.lead_input()->dtype;
    for (const DType dtype : float_types()) {
      std::vector<InputDecl> inputs = saved_.inputs;
      for (InputDecl& input : inputs) input.dtype = input.dtype == lead ? dtype : input.dtype;
      std::optional<Algorithm> other = with_types(inputs);
      // Some inputs may have had that type for reasons of their own.
      for (size_t n = lead_place() + 1; !other && n < inputs.size(); ++n) {
        std::vector<InputDecl> but_one = inputs;
        but_one[n] = saved_.inputs[n];
        other = with_types(but_one);
      }
      if (other && dtype != lead) rows.push_back(row(*other));
    }
    return rows;
  }

 private:
  size_t lead_place() const { return static_cast<size_t>(saved_.lead_input() - saved_.inputs.data()); }

  std::optional<Algorithm> with_types(const std::vector<InputDecl>& inputs) const {
    Config config = config_;
    config.options.erase("dtype");
    for (const InputDecl& input : inputs) config.inputs[input.name].dtype = input.dtype;
    try {
      const Algorithm whole = variant_.instantiate(config);
      const Algorithm& algorithm = whole.derivation ? whole.derivation->original : whole;
      const Algorithm wanted = roundings_follow_ ? with_roundings_moved(saved_, saved_.lead_input()->dtype,
                                                                        inputs[lead_place()].dtype)
                                                 : saved_;
      return has_same_maths(algorithm, wanted) ? std::optional(algorithm) : std::nullopt;
    } catch (const UserError&) {
      return std::nullopt;
    }
  }

  Document row(const Algorithm& usual) const {
    const auto same_type = [](const FuncDecl& a, const FuncDecl& b) {
      return a.in_place || a.dtype == b.dtype;
    };
    Document out = Document::object();
    for (size_t n = 0; n < usual.inputs.size(); ++n) {
      Document& accepted = out[usual.inputs[n].name] = Document::array({to_string(usual.inputs[n].dtype)});
      for (const DType dtype : kAllDTypes) {
        if (n == lead_place() || dtype == usual.inputs[n].dtype) continue;
        std::vector<InputDecl> inputs = usual.inputs;
        inputs[n].dtype = dtype;
        const std::optional<Algorithm> other = with_types(inputs);
        if (other && std::ranges::equal(other->funcs, usual.funcs, same_type))
          accepted.push_back(to_string(dtype));
      }
    }
    for (const FuncDecl& func : usual.funcs) {
      if (func.placement != Placement::Scan && !func.in_place)
        out[func.name] = Document::array({to_string(func.dtype)});
    }
    return out;
  }

  const Variant& variant_;
  Config config_;
  const Algorithm& saved_;
  bool roundings_follow_;
};

/// A line for each declaration and each node.
std::string lay_out(const Document& document) {
  const auto line = [](const Document& part) {
    return part.dump(-1, ' ', false, Document::error_handler_t::replace);
  };
  std::string text;
  for (const auto& [key, value] : document.items()) {
    text += fmt::format("{}\n  \"{}\": ", text.empty() ? "{" : ",", key);
    if (!value.is_array() || value.empty() || !value[0].is_object()) {
      text += line(value);
      continue;
    }
    for (const Document& item : value) text += (&item == &value[0] ? "[\n    " : ",\n    ") + line(item);
    text += "\n  ]";
  }
  return text + "\n}\n";
}

}  // namespace

std::string spec_to_json(const Variant& variant, const Config& config) {
  const Algorithm whole = variant.instantiate(config);
  const Algorithm& algorithm = whole.derivation ? whole.derivation->original : whole;
  Document out = {{"format", kSpecFormat}, {"version", kSpecVersion}, {"spec", algorithm.name}};
  if (whole.derivation) {
    out["grad"] = whole.derivation->inputs;
    out["pass"] = word_for(whole.derivation->pass, kPasses);
  }
  out["fixed"] = Document::object();
  for (const auto& [name, value] : algorithm.options) {
    if (std::ranges::count(algorithm.params, name, &ParamDecl::name) > 0) continue;
    out["fixed"][name] =
        std::holds_alternative<bool>(value) ? Document(std::get<bool>(value)) : Document(to_string(value));
  }
  out["absent"] = Document::array();
  for (const std::string& name : algorithm.optional_inputs) {
    if (algorithm.find_input(name) == nullptr) out["absent"].push_back(name);
  }
  // Only the spec knows whether it rounds to f32, say, or to whatever type its input has.
  out["types"] = TypeProber(variant, config, algorithm, false).rows();
  const InputDecl* lead = nullptr;
  if (out["types"].size() == 1) {
    const Document rows = TypeProber(variant, config, algorithm, true).rows();
    if (rows.size() > 1) {
      out["types"] = rows;
      lead = algorithm.lead_input();
    }
  }
  out.update(MathsWriter(lead).write(algorithm));
  return lay_out(out);
}

}  // namespace attnc
