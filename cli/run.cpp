// `attnc run`.

#include <filesystem>

#include "attnc/dsl/error.h"
#include "attnc/io/file.h"
#include "attnc/io/tensor_files.h"
#include "attnc/runtime/check.h"
#include "attnc/runtime/kernel.h"
#include "attnc/runtime/state.h"
#include "commands.h"
#include "request.h"
#include "text.h"

namespace attnc::cli {
namespace {

/// Reads FILE or NAME=FILE. A path may hold '=' too, so a file that exists is taken as one.
Tensors read_source(const std::string& source, StoredAs& stored_as) {
  const size_t equals = source.find('=');
  std::error_code reported_by_reading;
  if (equals == std::string::npos || source.find('/') < equals ||
      std::filesystem::exists(source, reported_by_reading)) {
    return read_tensors(source, nullptr, &stored_as);
  }
  const std::string name = source.substr(0, equals);
  return {{name, read_npy(source.substr(equals + 1), &stored_as[name])}};
}

Tensors read_inputs(const std::vector<std::string>& sources, StoredAs& stored_as) {
  Tensors inputs;
  std::map<std::string, std::string> origins;
  for (const std::string& source : sources) {
    for (const auto& [name, tensor] : read_source(source, stored_as)) {
      const auto [first, is_new] = origins.emplace(name, source);
      if (!is_new) refuse("'{}' is given twice: by '{}' and by '{}'", name, first->second, source);
      inputs.emplace(name, tensor);
    }
  }
  return inputs;
}

/// The spec sees a widened tensor's new type, which its own refusal would name in place of the file's.
void check_widened_types(StoredAs widened, const Variant& variant, Config config) {
  config.complete = false;
  std::erase_if(widened, [](const auto& entry) { return entry.second.empty(); });
  if (widened.empty()) return;
  Config open = config;
  for (const auto& [name, type] : widened) open.inputs.at(name).dtype.reset();
  const Algorithm usual = variant.instantiate(open);
  for (const auto& [name, type] : widened) {
    Config typed = open;
    typed.inputs.at(name) = config.inputs.at(name);
    try {
      variant.instantiate(typed);
    } catch (const UserError&) {
      refuse("'{}' has the type {}, which {} does not take there; convert it to {}", name, type, variant.name,
             to_string(usual.find_input(name)->dtype));
    }
  }
}

void add_state(Tensors& inputs, const std::string& path, const Variant& variant, const Options& options) {
  Config config = Config::of(options, inputs);
  config.complete = false;
  for (const auto& [name, tensor] : read_state(path, variant.instantiate(config))) {
    if (!inputs.emplace(name, tensor).second)
      refuse("'{}' is given twice: by an input file and by --state", name);
  }
}

/// The trial file goes at once, so that a run that is interrupted leaves nothing behind.
void require_writable(const std::string& path) { const AtomicFile trial(path); }

Report report_outputs(const std::string& path, const Tensors& outputs) {
  std::vector<Row> rows;
  Json::Members members;
  for (const auto& [name, tensor] : outputs) {
    rows.push_back({"  " + name, describe(tensor)});
    members.emplace_back(name,
                         Json::object({{"dtype", to_string(tensor.dtype())}, {"shape", tensor.shape()}}));
  }
  return {fmt::format("wrote {}\n{}", path, format_table(rows)),
          Json::object({{"file", path}, {"outputs", Json::object(members)}})};
}

}  // namespace

Report run_on_files(const Arguments& arguments) {
  const Variant variant = variant_of(arguments.request);
  const Options options = respell_all(arguments.request.options, variant);
  const Settings settings = settings_of(arguments);
  require_writable(arguments.path);

  StoredAs stored_as;
  Tensors inputs = respell_all(read_inputs(arguments.inputs, stored_as), variant);
  check_widened_types(respell_all(stored_as, variant), variant, Config::of(options, inputs));
  if (arguments.state) add_state(inputs, *arguments.state, variant, options);
  const Tensors outputs =
      settings.target == kReferenceTarget
          ? run_reference(Problem::of(variant, options, inputs, {}, settings.schedule), inputs)
          : Kernel(variant, options, settings)(inputs);
  write_tensors(arguments.path, outputs);
  return report_outputs(arguments.path, outputs);
}

}  // namespace attnc::cli
