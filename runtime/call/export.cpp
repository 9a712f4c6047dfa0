#include "attnc/runtime/export.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/compile.h"
#include "attnc/codegen/cpu/emit.h"
#include "attnc/codegen/cuda/print/launcher.h"
#include "attnc/codegen/emit/interface.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/tune/likeness.h"
#include "attnc/runtime/warning.h"

namespace attnc {
namespace {

using Json = nlohmann::ordered_json;
using UpperBounds = decltype(TuningKey::bucket);

constexpr int kManifestVersion = 1;
/// A streamed length that is long enough for any split count. Splits that a short one leaves empty cost
/// little.
constexpr double kLongStream = 1 << 20;

/// A machine that generates CUDA code often has no GPU, so any card's result for that architecture counts.
std::string why_inapplicable(const TuningRecord& record, const Planner& planner, const std::string& spec) {
  const TuningKey& own = planner.key();
  if (!buckets_between(record.key, own))
    return record.spec == spec ? "for other types, options or compile-time dimensions" : "for another spec";
  const std::string unlike = why_unlike(record.key.device, own.device, /*any_card=*/true);
  return unlike.empty() ? why_unreadable(record) : unlike;
}

/// The buckets that get a schedule of their own: the tuned ones, and those of a list of problems.
std::map<UpperBounds, TuningKey> buckets_to_bake(const Planner& first, const std::vector<Problem>& problems,
                                                 const Settings& settings) {
  std::map<UpperBounds, TuningKey> keys;
  for (const TuningRecord& record : first.store().records()) {
    const TuningKey& key = record.key;
    // Of several cards' results, that of the card at hand wins.
    if (why_inapplicable(record, first, "").empty() &&
        (key.device == first.key().device || !keys.contains(key.bucket)))
      keys[key.bucket] = key;
  }
  for (const Problem& problem : problems) {
    const TuningKey key = Planner(problem, settings).key();
    if (key.algorithm != first.key().algorithm) {
      refuse(
          "one generated kernel has one set of types, options and compile-time dimensions; list run-time "
          "dimensions only");
    }
    if (problems.size() > 1) keys.emplace(key.bucket, key);
  }
  return keys;
}

/// The plan for shapes that nobody named. It has to do well on few rows and on many, and on a long stream.
Plan general_plan(const Planner& planner, const Settings& settings) {
  Symbols sizes = sizes_of(planner.key());
  const Plan example = planner.plan(sizes, {settings.schedule});
  const Stage& stage = example.pipeline.stages[example.main];
  const Schedule given = settings.schedule.over(example.written[example.main]);
  Schedule wide;
  if (stage.contracts && !given.lanes && !stage.row_count().is_const()) wide.lanes = Lanes::Mixed;
  // Parts of a fixed length suit any stream as they are.
  for (const Expr& axis : example.schedule().split_length ? Exprs() : stage.stream) {
    const Expr most = longest(axis, example.pipeline.algorithm);
    for (const Expr& dim : collect(most, [](const Expr& e) { return e.op() == Op::Symbol; }))
      sizes[dim.name()] = kLongStream;
  }
  Plan plan = planner.plan(sizes, {settings.schedule.over(wide)});
  plan.origin = example.origin;
  return plan;
}

Expr condition_of(const TuningKey& key) {
  Expr inside = true;
  for (const auto& [name, most] : key.bucket) {
    if (most > 1) inside = inside && most / 2 < symbol(name);
    inside = inside && symbol(name) <= most;
  }
  return inside;
}

/// A stride that the kernel does not rely on is null.
Json describe_tensor(const Buffer& buffer) {
  Json shape = Json::array();
  for (const Expr& extent : buffer.shape)
    shape.push_back(extent.is_const() ? Json(extent.integer()) : Json(to_string(extent)));
  Json strides = Json::array();
  for (const Stride stride : buffer.strides)
    strides.push_back(stride == Stride::General ? Json() : Json(stride == Stride::Unit ? 1 : 0));
  Json tensor = {
      {"name", buffer.name}, {"dtype", to_string(buffer.dtype)}, {"shape", shape}, {"strides", strides}};
  if (buffer.is_aligned) tensor["row_alignment"] = kChunkBytes;
  return tensor;
}

/// The target's own part of the output.
struct Source {
  std::string file;
  std::string text;
  /// What the header says about building and running it.
  std::vector<std::string> usage;
  /// Those that its compiler needs.
  std::vector<std::string> flags;
};

Source source_for(const std::string& name, const std::vector<Case>& cases, const cpu::Isa& isa) {
  return {name + ".cpp",
          cpu::emit(name, cases, isa),
          {fmt::format(
              "It runs on {} processors. Build {}.cpp as C++17 at -O2, with GCC 12 or Clang 14 or later.",
              isa.name, name)},
          {"-std=c++17", "-O2"}};
}

Source source_for(const std::string& name, const std::vector<Case>& cases, const cuda::Arch& arch) {
  const std::string flag = cuda::nvcc_flag(arch);
  return {name + ".cu",
          cuda::emit_with_launcher(name, cases, arch),
          {fmt::format("It runs on {} GPUs. Build it with: nvcc {} -c {}.cu", arch.name, flag, name),
           "A call queues its work on the context's stream, and does not wait. Tensors are on the current "
           "device."},
          {flag}};
}

Json describe_signature(const std::string& name, const Program& program, const Target& target,
                        const Source& source) {
  const Algorithm& algorithm = program.algorithm;
  Json manifest = {{"version", kManifestVersion}, {"name", name},
                   {"spec", algorithm.name},      {"target", target.name()},
                   {"source", source.file},       {"header", name + ".h"},
                   {"flags", source.flags},       {"options", Json::object()}};
  for (const char* list : {"dims", "inputs", "outputs", "params", "schedules"})
    manifest[list] = Json::array();
  for (const auto& [option, value] : algorithm.options) {
    if (std::ranges::find(algorithm.params, option, &ParamDecl::name) != algorithm.params.end()) continue;
    if (is_absent(value)) continue;
    std::visit([&, key = option](const auto& held) { manifest["options"][key] = held; }, value);
  }
  for (const DimDecl& dim : algorithm.dims) manifest["dims"].push_back(dim.name);
  for (const Buffer* buffer : argument_buffers(program))
    manifest[buffer->role == Buffer::Role::Input ? "inputs" : "outputs"].push_back(describe_tensor(*buffer));
  for (const ParamDecl& param : algorithm.params) {
    const bool is_int = param.type == Type::Int;
    manifest["params"].push_back(
        {{"name", param.name},
         {"type", is_int ? "int" : "real"},
         {"default", is_int ? Json(param.value.integer()) : Json(param.value.number())}});
  }
  return manifest;
}

}  // namespace

std::vector<std::string> judge_tuning_for_export(const Problem& problem, const Settings& settings) {
  const Planner planner(problem, settings);
  if (planner.store().records().empty()) return {};
  const bool is_invariant = general_plan(planner, settings).schedule().batch_invariant == true;
  const std::map<UpperBounds, TuningKey> baked = buckets_to_bake(planner, {problem}, settings);
  std::vector<std::string> verdicts;
  for (const TuningRecord& record : planner.store().records()) {
    std::string& why = verdicts.emplace_back(why_inapplicable(record, planner, problem.algorithm.name));
    if (why.empty() && is_invariant) why = "passed over, since 'batch_invariant' fixes the schedule";
    if (why.empty() && baked.at(record.key.bucket) != record.key)
      why = "for a bucket that another device's result serves";
  }
  return verdicts;
}

std::map<std::string, std::string> export_kernel(const std::string& name,
                                                 const std::vector<Problem>& problems,
                                                 const Settings& settings) {
  check_kernel_name(name);
  if (problems.empty()) refuse("the kernel '{}' needs at least one problem", name);
  // One kernel serves every length.
  Problem first = problems[0];
  first.strides.forget_lengths();
  const Planner planner(first, settings);
  std::vector<Case> cases;
  Json schedules = Json::array();
  const auto bake = [&](const Plan& plan, const Expr& when, const Json& bucket) {
    cases.push_back({lower(plan), when});
    schedules.push_back(
        {{"bucket", bucket}, {"schedule", to_string(plan.schedule())}, {"origin", plan.origin}});
  };
  const Plan general = general_plan(planner, settings);
  std::ranges::for_each(planner.cost(general).warnings, warn_if_new);
  if (general.schedule().batch_invariant != true) {
    for (const auto& [bucket, key] : buckets_to_bake(planner, problems, settings)) {
      bake(planner.plan(sizes_of(key), planner.choices(key)), condition_of(key), bucket);
    }
  }
  bake(general, true, nullptr);

  const Program& program = cases[0].program;
  const Source source = std::visit([&](const auto& processor) { return source_for(name, cases, processor); },
                                   planner.target().processor);
  Json manifest = describe_signature(name, program, planner.target(), source);
  manifest["schedules"] = schedules;
  return {{source.file, source.text},
          {name + ".h", c_header(name, program, source.usage)},
          {name + ".json", manifest.dump(2) + "\n"}};
}

}  // namespace attnc
