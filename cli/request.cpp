#include "request.h"

#include <unistd.h>

#include <algorithm>

#include "attnc/api/load.h"
#include "attnc/codegen/gradient.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"
#include "attnc/runtime/target.h"
#include "input_sketch.h"
#include "text.h"

namespace attnc::cli {
namespace {

constexpr size_t kMostCombinations = 1024;

void check_target(const std::string& target) {
  std::vector<std::string> known = known_targets();
  known.emplace_back(kReferenceTarget);
  if (std::ranges::find(known, target) == known.end()) refuse_unknown("target", target, known);
}

double bytes_of(const Problem& problem, DType dtype, const Exprs& shape) {
  auto bytes = static_cast<double>(size_of(dtype));
  for (const int64_t extent : problem.shape_of(shape)) bytes *= static_cast<double>(extent);
  return bytes;
}

/// Those that a spec declares when it is given nothing, if it takes that.
std::vector<std::string> declared_names(const Variant& variant) try {
  const Algorithm algorithm = variant.instantiate({});
  std::vector<std::string> names = algorithm.optional_inputs;
  names.emplace_back("dtype");
  for (const InputDecl& input : algorithm.inputs) names.push_back(input.name);
  for (const DimDecl& dim : algorithm.dims) names.push_back(dim.name);
  for (const auto& [name, value] : algorithm.options) names.push_back(name);
  return names;
} catch (const UserError&) {
  return {};
}

}  // namespace

Variant variant_of(const Request& request) {
  Variant variant = load_variant(request.spec);
  std::vector<std::string> grad;
  for (const std::string& name : request.grad) grad.push_back(respell(name, variant));
  if (!grad.empty()) return with_gradients(variant, grad, request.pass.value_or(Pass::Both));
  if (request.pass) refuse("'--pass' needs '--grad', to say which gradients the passes are for");
  return variant;
}

std::string respell(const std::string& name, const Variant& variant) {
  if (lower_case(name) == name) return name;
  const std::vector<std::string> known = declared_names(variant);
  const std::optional<size_t> place = find_word(name, known);
  return place ? known[*place] : name;
}

Settings settings_of(const Arguments& arguments) {
  check_target(arguments.target);
  return {.schedule = Schedule::from(arguments.schedule),
          .target = arguments.target,
          .threads = arguments.threads};
}

Settings kernel_settings_of(const Arguments& arguments) {
  if (arguments.target == kReferenceTarget) {
    refuse("the target '{}' has no kernel, so only 'attnc run' takes it", kReferenceTarget);
  }
  return settings_of(arguments);
}

std::vector<Request> expand_lists(const Request& request) {
  std::vector<Request> requests = {request};
  for (const auto& [name, list] : request.options) {
    const std::vector<std::string> values = split_list(to_string(list));
    if (requests.size() * values.size() > kMostCombinations) {
      refuse("with '{}', the lists make more than {} combinations", name, kMostCombinations);
    }
    for (Request& partial : std::exchange(requests, {})) {
      for (const std::string& value : values) {
        partial.options[name] = value;
        requests.push_back(partial);
      }
    }
  }
  return requests;
}

Options dimensions_of(const Problem& problem) {
  Options dimensions;
  for (const DimDecl& dim : problem.algorithm.dims) {
    dimensions[dim.name] = static_cast<int64_t>(problem.symbols.at(dim.name));
  }
  return dimensions;
}

Example Example::of(const Request& request, const Options& pins) {
  const Variant variant = variant_of(request);
  Config config{.options = respell_all(request.options, variant), .pinned = Schedule::from(pins)};
  std::vector<InputSketch> sketches;
  for (const std::string& word : request.with) {
    InputSketch& sketch = sketches.emplace_back(InputSketch::parse(word));
    sketch.name = respell(sketch.name, variant);
    if (!config.inputs.emplace(sketch.name, sketch.info()).second) {
      refuse("'{}' is given twice to --with", sketch.name);
    }
  }
  const Algorithm algorithm = variant.instantiate(config);
  for (const InputSketch& sketch : sketches) config.options.merge(sketch.dimensions(algorithm));
  Problem problem = Problem::example(variant, config);
  for (const InputSketch& sketch : sketches) sketch.check(problem);
  return {variant, config.options, std::move(problem), config};
}

Problem Example::as_called() const {
  Config config{.options = options};
  config.pinned.chunk = this->config.pinned.chunk;
  if (problem.algorithm.derivation) config.pinned.softmax = problem.algorithm.derivation->softmax;
  for (const InputDecl& input : problem.algorithm.inputs) {
    config.inputs[input.name] = {input.dtype, problem.shape_of(input.shape)};
  }
  return Problem::example(variant, config);
}

void Example::require_memory() const {
  double needed = 0;
  for (const InputDecl& input : problem.algorithm.inputs)
    needed += bytes_of(problem, input.dtype, input.shape);
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    needed += bytes_of(problem, output->dtype, output->shape);
  }
  const auto present = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (needed > present) {
    throw Error(fmt::format("out of memory: the tensors of {} take {}, and this machine has {}", title(),
                            format_bytes(needed), format_bytes(present)));
  }
}

std::string Example::title() const { return variant.name + " " + format_options(dimensions_of(problem)); }

}  // namespace attnc::cli
