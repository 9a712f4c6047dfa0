// ATTNC_RECORD: writes the shapes that a process runs as a workload file, which `attnc tune` takes.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "attnc/dsl/print.h"
#include "attnc/io/file.h"
#include "attnc/io/json_fields.h"
#include "attnc/io/spec_json.h"
#include "attnc/io/workload_format.h"
#include "attnc/runtime/cache/digest.h"
#include "attnc/runtime/cache/file_lock.h"
#include "attnc/runtime/call/environment.h"
#include "attnc/runtime/call/observer.h"
#include "attnc/runtime/planner.h"
#include "attnc/specs/catalogue.h"

namespace attnc {
namespace {

namespace fs = std::filesystem;
using json_fields::Value;

const Algorithm& as_written(const Algorithm& algorithm) {
  return algorithm.derivation ? algorithm.derivation->original : algorithm;
}

/// A user's spec may have the name of one in the catalogue.
bool is_catalogued(const FirstCall& call) try {
  Config config = call.config;
  config.has_others = true;
  const Algorithm& written = as_written(call.problem.algorithm);
  return print_definitions(specs::find(written.name).instantiate(config)) == print_definitions(written);
} catch (const UserError&) {
  return false;
}

/// An input as `--with` spells it. Dimensions go by their names, so calls at other sizes have the same words.
std::string sketch_of(const InputDecl& input) {
  const bool is_plain =
      std::ranges::all_of(input.shape, [](const Expr& e) { return e.is_const() || e.op() == Op::Symbol; });
  return fmt::format("{}={}{}", input.name, to_string(input.dtype),
                     is_plain ? "[" + to_string(input.shape) + "]" : "");
}

/// Saves a spec that has no name to find it by, beside the workload.
std::string save_spec(const FirstCall& call, const fs::path& workload) {
  Config config = call.config;
  // A JSON spec keeps the values of options as its defaults. The entry has those, so one file serves every
  // call.
  for (const DimDecl& dim : call.problem.algorithm.dims) config.options.erase(dim.name);
  for (const ParamDecl& param : call.problem.algorithm.params) config.options[param.name] = 0;
  const std::string text = spec_to_json(call.variant, config);
  const fs::path path = fs::path(workload.string() + ".specs") /
                        fmt::format("{}-{}.json", call.problem.algorithm.name, digest(text).substr(0, 12));
  fs::create_directories(path.parent_path());
  write_atomically(path, text);
  return path;
}

Value entry_for(const FirstCall& call, const fs::path& workload) {
  const Algorithm& algorithm = call.problem.algorithm;
  const bool has_name = is_catalogued(call);
  Value entry = {{"spec", has_name ? algorithm.name : save_spec(call, workload)},
                 {"options", Value::object()}};
  for (const auto& [name, value] : has_name ? call.config.options : Options())
    std::visit([&, key = name](const auto& held) { entry["options"][key] = held; }, value);
  for (const ParamDecl& param : algorithm.params) {
    if (!has_name) entry["options"][param.name] = call.problem.symbols.at(param.name);
  }
  for (const DimDecl& dim : algorithm.dims)
    entry["options"][dim.name] = static_cast<int64_t>(call.problem.symbols.at(dim.name));

  // A forward pass shares its tuning results with the plain spec, and a backward pass with the whole step.
  const Derivation* derivation = algorithm.derivation.get();
  std::vector<std::string> sketches;
  for (const InputDecl& input : algorithm.inputs) {
    const bool is_saved =
        as_written(algorithm).find_input(input.name) == nullptr && !input.name.starts_with(gradient_name(""));
    if (!has_name || !is_saved) sketches.push_back(sketch_of(input));
  }
  entry["with"] = sketches;
  if (has_name && derivation != nullptr && derivation->pass != Pass::Forward)
    entry["grad"] = derivation->inputs;
  return entry;
}

/// An entry without what a tuning result does not depend on: the values of numeric options, and exact sizes.
nlohmann::json bucket_form(const Value& entry, const FirstCall& call) {
  nlohmann::json form = entry;
  if (!form.is_object() || !form["options"].is_object()) return form;
  const Algorithm& algorithm = call.problem.algorithm;
  for (const auto& [name, value] : form["options"].items()) {
    const auto dim = std::ranges::find(algorithm.dims, name, &DimDecl::name);
    if (call.key.bucket.contains(name) && value.is_number() && value >= 0) {
      value = bucket_of(value.get<double>());
    } else if (dim != algorithm.dims.end()
                   ? !dim->comptime
                   : std::ranges::count(algorithm.params, name, &ParamDecl::name) > 0) {
      value = nullptr;
    }
  }
  return form;
}

void add_to_workload(const FirstCall& call, const fs::path& path) {
  const Value entry = entry_for(call, path);
  const FileLock lock(path);
  const std::string old = fs::exists(path) ? read_file(path, workload_format::kLargestFile) : "";
  Value shapes = Value::array();
  if (!old.empty()) shapes = workload_format::shapes_in(json_fields::parse(old));
  const nlohmann::json wanted = bucket_form(entry, call);
  if (std::ranges::any_of(shapes, [&](const Value& other) { return bucket_form(other, call) == wanted; }))
    return;

  shapes.push_back(entry);
  std::vector<std::string> lines;
  for (const Value& shape : shapes) lines.push_back(shape.dump());
  const std::string text = fmt::format("{{\n  \"version\": {},\n  \"shapes\": [\n    {}\n  ]\n}}\n",
                                       workload_format::kVersion, fmt::join(lines, ",\n    "));
  if (text.size() > workload_format::kLargestFile) refuse("the file is full");
  write_atomically(path, text);
}

/// The call itself has succeeded, so a trouble here is only a warning.
void record(const FirstCall& call) {
  const std::optional<fs::path> path = read_environment().record;
  const auto is_empty = [&](const auto& bound) { return call.problem.symbols.at(bound.first) == 0; };
  if (!path || std::ranges::any_of(call.key.bucket, is_empty)) return;
  try {
    add_to_workload(call, fs::absolute(*path));
  } catch (const std::exception& error) {
    static WarnOnce warn_once;
    warn_once(fmt::format("cannot record a call of {} in '{}': {}", call.variant.name, path->string(),
                          error.what()));
  }
}

const bool kIsObserving = (first_call_observer = record) != nullptr;

}  // namespace
}  // namespace attnc
