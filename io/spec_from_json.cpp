// A saved spec is replayed through `Spec`, so a file can say only what a C++ spec can.

#include <algorithm>
#include <memory>

#include "attnc/dsl/print.h"
#include "attnc/dsl/spelling.h"
#include "attnc/io/spec_json.h"
#include "attnc/io/spec_nodes.h"
#include "attnc/io/spec_words.h"

namespace attnc {
namespace {

using json_fields::flag_field;
using json_fields::list_field;
using json_fields::require_fields;
using json_fields::text_field;
using json_fields::words_field;
using Record = json_fields::Value;

DTypes types_in(const Record& row, const std::string& tensor) {
  DTypes types;
  for (const std::string& word : words_field(row, tensor, std::size(kAllDTypes)))
    types.push_back(parse_dtype(printable(word)));
  if (types.empty()) refuse("'types' gives '{}' no type", printable(tensor));
  return types;
}

class Replay {
 public:
  Replay(Spec& s, const Record& file, const Record& types, bool names_places)
      : s_(s), file_(file), types_(types), names_places_(names_places), nodes_(file.at("nodes")) {}

  void run() {
    each("dims", &Replay::dim);
    each("params", &Replay::param);
    each("inputs", &Replay::input);
    for (const std::string& name : words_field(file_, "absent", kMaxSpecDeclarations))
      s_.optional_input(name, {});
    each("funcs", &Replay::func);
    each("requirements", &Replay::requirement);
  }

 private:
  void each(const char* key, void (Replay::*declare)(const Record&)) {
    size_t n = 0;
    for (const Record& entry : list_field(file_, key, kMaxSpecDeclarations)) {
      const auto action = [&] { (this->*declare)(entry); };
      names_places_ ? within(fmt::format("{}[{}]", key, n++), action) : action();
    }
  }

  void dim(const Record& entry) {
    require_fields(entry, {"name", "comptime", "example"});
    const std::string name = text_field(entry, "name");
    const Expr example = nodes_.one(entry, "example");
    nodes_.declare(flag_field(entry, "comptime") ? s_.comptime(name, example) : s_.dim(name, example));
  }

  void param(const Record& entry) {
    require_fields(entry, {"name", "default"});
    nodes_.declare(s_.param(text_field(entry, "name"), nodes_.one(entry, "default")));
  }

  void requirement(const Record& entry) {
    require_fields(entry, {"condition", "message"});
    s_.require(nodes_.one(entry, "condition"), text_field(entry, "message"));
  }

  Domain domain(const Record& input, const std::string& key) {
    if (!input.contains(key)) return {};
    const Record& entry = input.at(key);
    require_fields(entry, {"kind", "low", "high", "axes", "where"});
    return {spec_words::meaning_of("domain", printable(text_field(entry, "kind")), spec_words::kDomains),
            nodes_.one(entry, "low"), nodes_.one(entry, "high"), nodes_.list(entry, "axes"),
            entry.contains("where") ? nodes_.one(entry, "where") : true};
  }

  void input(const Record& entry) {
    require_fields(entry, {"name", "shape", "broadcast", "domain", "examples"});
    const std::string name = text_field(entry, "name");
    const Input input = s_.input(name, nodes_.list(entry, "shape"),
                                 {types_in(types_, name), flag_field(entry, "broadcast"),
                                  domain(entry, "domain"), domain(entry, "examples")});
    inputs_.emplace(name, input);
    nodes_.declare_type(name, input.dtype());
    nodes_.declare(name, [input](const Exprs& at) { return input(at); });
  }

  Func declare(const Record& entry, const std::string& name, Placement placement) {
    if (entry.contains("updates")) {
      const std::string old = text_field(entry, "updates");
      if (!inputs_.contains(old)) refuse("there is no input '{}' to update", printable(old));
      return s_.update(name, inputs_.at(old));
    }
    const DType dtype = types_in(types_, name)[0];
    const Exprs shape = nodes_.list(entry, "shape");
    if (placement == Placement::Output) return s_.output(name, dtype, shape);
    const Func func = s_.func(name, dtype, shape);
    return placement == Placement::Stored    ? func.store()
           : placement == Placement::Inlined ? func.recompute()
                                             : func;
  }

  void func(const Record& entry) {
    require_fields(entry, {"name", "kind", "shape", "indices", "value", "initial", "padding", "overwrites",
                           "updates", "schedule"});
    const std::string name = text_field(entry, "name");
    const Placement placement =
        spec_words::meaning_of("kind", printable(text_field(entry, "kind")), spec_words::kPlacements);
    const Schedule schedule =
        entry.contains("schedule") ? Schedule::parse(text_field(entry, "schedule")) : Schedule{};
    if (placement == Placement::Scan) return scan(entry, name, schedule);
    const Func func = declare(entry, name, placement).schedule(schedule);
    if (entry.contains("padding")) func.pad(SpecNodes::as_real(entry.at("padding")));
    if (entry.contains("overwrites")) func.overwrites(text_field(entry, "overwrites"));
    func(nodes_.list(entry, "indices")) = nodes_.one(entry, "value");
    nodes_.declare(name, [func](const Exprs& at) -> Expr { return func(at); });
  }

  void scan(const Record& entry, const std::string& name, const Schedule& schedule) {
    const Exprs indices = nodes_.list(entry, "indices");
    if (indices.empty()) refuse("the scan '{}' has no time", printable(name));
    const Scan scan = s_.scan(name, SpecNodes::as_axis(indices[0]), {indices.begin() + 1, indices.end()},
                              nodes_.one(entry, "initial"));
    nodes_.declare(name, [scan, name](const Exprs& at) {
      if (at.empty()) refuse("a read of the scan '{}' has no time", name);
      const Exprs inside(at.begin() + 1, at.end());
      for (const Expr& read : {scan.before(inside), scan.after(inside), scan.last(inside)}) {
        if (read[0].same(at[0])) return read;
      }
      refuse("the scan '{}' is read at '{}', which is not before a step, after it, or the last", name,
             printable(to_string(at[0])));
    });
    scan.schedule(schedule).update(nodes_.one(entry, "value"));
  }

  Spec& s_;
  const Record& file_;
  const Record& types_;
  /// While a file is checked, a mistake is its own. Later it is the caller's.
  bool names_places_;
  SpecNodes nodes_;
  std::map<std::string, Input> inputs_;
};

class SpecFile {
 public:
  explicit SpecFile(Record file) : file_(std::move(file)), name_(text_field(file_, "spec")) {
    json_fields::field(file_, "nodes");
    SpecNodes::check_sizes(list_field(file_, "nodes", kMaxSpecNodes));
    const Record& rows = list_field(file_, "types", std::size(kAllDTypes));
    json_fields::require(!rows.empty() && std::ranges::all_of(rows, &Record::is_object), "'types'", rows,
                         "a list of one or more objects");
    const Record fixed = file_.contains("fixed") ? file_.at("fixed") : Record::object();
    json_fields::require(fixed.is_object(), "'fixed'", fixed, "an object");
    for (const auto& [name, value] : fixed.items()) {
      check_name("an option", name);
      json_fields::require(value.is_boolean() || value.is_string(), "'" + name + "'", value,
                           "a boolean or a string");
      fixed_[name] = value.is_boolean() ? Option(value.get<bool>()) : Option(value.get<std::string>());
      if (value.is_string() && !is_absent(fixed_[name])) check_choice(to_string(fixed_[name]));
    }
    for (const Record& row : rows) {
      Config config;
      for (const Record& input : list_field(file_, "inputs", kMaxSpecDeclarations)) {
        const std::string name = within("inputs", [&] { return text_field(input, "name"); });
        if (inputs_.size() < file_.at("inputs").size()) inputs_.push_back(name);
        config.inputs[name].dtype = types_in(row, name)[0];
      }
      replay(config, row, true);
    }
  }

  const std::string& name() const { return name_; }

  Algorithm instantiate(Config config) const {
    take_fixed(config);
    const Record& types = row_for(config);
    for (const std::string& name : inputs_) {
      if (config.complete || config.inputs[name].dtype) continue;
      config.inputs[name].dtype = types_in(types, name)[0];
    }
    return replay(config, types, false);
  }

 private:
  void take_fixed(Config& config) const {
    for (const auto& [name, value] : fixed_) {
      const auto given = config.options.extract(name);
      if (given.empty()) continue;
      const Option asked =
          std::holds_alternative<bool>(value) ? Option(as_bool(name, given.mapped())) : given.mapped();
      if (asked != value)
        refuse("'{}' is {}, but {} was saved with {}; save it again to change that", name, to_string(asked),
               name_, describe(value));
    }
    for (const std::string& name : words_field(file_, "absent", kMaxSpecDeclarations)) {
      if (config.inputs.contains(name))
        refuse("{0} was saved without the input '{1}'; save it again with --with {1}", name_, name);
    }
  }

  /// The first input on which the rows differ decides the others' types.
  const Record& row_for(const Config& config) const {
    const Record& rows = file_.at("types");
    const auto name = std::ranges::find_if(inputs_, [&](const std::string& input) {
      return types_in(rows.front(), input)[0] != types_in(rows.back(), input)[0];
    });
    if (name == inputs_.end()) return rows[0];
    std::optional<DType> lead;
    if (const auto option = config.options.find("dtype"); option != config.options.end())
      lead = parse_dtype(to_string(option->second));
    if (const auto given = config.inputs.find(*name); given != config.inputs.end() && given->second.dtype)
      lead = given->second.dtype;
    const auto found =
        std::ranges::find_if(rows, [&](const Record& row) { return types_in(row, *name)[0] == lead; });
    return found != rows.end() ? *found : rows[0];
  }

  Algorithm replay(const Config& config, const Record& types, bool names_places) const {
    Spec s(name_, config);
    Replay(s, file_, types, names_places).run();
    Algorithm algorithm = s.finish();
    algorithm.optional_inputs.clear();
    for (const auto& option : fixed_) {
      if (!algorithm.options.insert(option).second)
        refuse("'{}' is both fixed and a parameter", option.first);
    }
    return algorithm;
  }

  Record file_;
  std::string name_;
  Options fixed_;
  std::vector<std::string> inputs_;
};

}  // namespace

SavedSpec spec_from_json(std::string_view text) {
  if (text.size() > kMaxSpecBytes) refuse("it has {} bytes; the limit is {}", text.size(), kMaxSpecBytes);
  const Record file = json_fields::parse(text);
  if (!file.is_object() || !file.contains("format") || file.at("format") != std::string(kSpecFormat))
    refuse(
        "it is not a spec, which 'attnc show SPEC --stage algorithm --json' writes: its 'format' must be "
        "\"{}\"",
        kSpecFormat);
  const Record& version = json_fields::field(file, "version");
  json_fields::require(version == kSpecVersion, "'version'", version,
                       fmt::format("{} for this attnc", kSpecVersion));
  require_fields(file, {"format", "version", "spec", "grad", "pass", "fixed", "absent", "types", "dims",
                        "params", "inputs", "funcs", "requirements", "nodes"});

  const auto spec = std::make_shared<const SpecFile>(file);
  SavedSpec saved{{.name = spec->name(),
                   .derive = [spec](Config config) { return spec->instantiate(std::move(config)); }},
                  words_field(file, "grad", kMaxSpecDeclarations)};
  if (file.contains("pass"))
    saved.pass = spec_words::meaning_of("pass", printable(text_field(file, "pass")), spec_words::kPasses);
  return saved;
}

}  // namespace attnc
