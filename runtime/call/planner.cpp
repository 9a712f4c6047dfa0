#include "attnc/runtime/planner.h"

#include <fmt/format.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <bit>

#include "attnc/codegen/algorithm/bind.h"
#include "attnc/codegen/compile.h"
#include "attnc/codegen/cpu/emit.h"
#include "attnc/codegen/cuda/emit.h"
#include "attnc/codegen/cuda/resources.h"
#include "attnc/codegen/scan/passes.h"
#include "attnc/codegen/schedule/count_cost.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/runtime/cache/digest.h"
#include "attnc/runtime/call/environment.h"
#include "attnc/runtime/cpu/executable.h"
#include "attnc/runtime/cuda/executable.h"
#include "attnc/runtime/tune/likeness.h"

namespace attnc {
namespace {

/// A backward pass has the same main stage with its forward pass or without, and a forward pass that saves
/// has the same as one that does not. So each pair shares its tuning results.
std::string gradients_of(const Algorithm& algorithm) {
  const Derivation* derivation = algorithm.derivation.get();
  if (derivation == nullptr || derivation->pass == Pass::Forward) return "";
  return fmt::format(" grad={}{}", fmt::join(derivation->inputs, ","),
                     derivation->softmax == Weights::Saved ? " softmax=saved" : "");
}

/// What decides which schedule is fastest: the maths, the compile-time dimensions and the types of the data.
///
/// Users' tuning files are keyed by it. So it reads the algorithm as the spec wrote it, which no pass
/// changes.
std::string hash_of(const Problem& problem, const std::vector<DimDecl>& run_time) {
  ExprMap<Expr> constants;
  for (const DimDecl& dim : problem.algorithm.dims) {
    if (std::ranges::find(run_time, dim.name, &DimDecl::name) == run_time.end())
      constants[symbol(dim.name)] = Expr::constant(Type::Int, problem.symbols.at(dim.name));
  }
  const Derivation* derivation = problem.algorithm.derivation.get();
  const Algorithm& written = derivation != nullptr ? derivation->original : problem.algorithm;
  std::string text = print_definitions(written.map([&](const Expr& e) { return substitute(e, constants); }));
  for (const InputDecl& input : written.inputs) {
    if (input.domain.kind == Domain::Kind::Any)
      text += fmt::format("{} {}\n", input.name, to_string(input.dtype));
  }
  text += gradients_of(problem.algorithm);
  return digest(text).substr(0, 16);
}

std::string signature_of(const Problem& problem) {
  const Algorithm& algorithm = problem.algorithm;
  std::string text(to_string(algorithm.inputs.empty() ? algorithm.real_type() : algorithm.inputs[0].dtype));
  const std::vector<DimSource> sources = find_dim_sources(algorithm);
  for (const DimDecl& dim : algorithm.dims) {
    if (!dim.comptime || std::ranges::find(sources, dim.name, &DimSource::dim) == sources.end()) continue;
    text += fmt::format(" {}={}", dim.name, problem.symbols.at(dim.name));
  }
  for (const auto& [name, value] : algorithm.options) {
    const bool is_param =
        std::ranges::find(algorithm.params, name, &ParamDecl::name) != algorithm.params.end();
    if (is_param || value == Option(true)) text += " " + name;
  }
  for (const std::string& name :
       (algorithm.derivation ? algorithm.derivation->original : algorithm).optional_inputs) {
    if (algorithm.find_input(name) != nullptr) text += " " + name;
  }
  return text + gradients_of(algorithm);
}

void add_distinct(std::vector<Schedule>& schedules, const Schedule& schedule) {
  if (std::ranges::find(schedules, schedule) == schedules.end()) schedules.push_back(schedule);
}

}  // namespace

int64_t bucket_of(double extent) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(extent)));
}

Symbols sizes_of(const TuningKey& key) { return {key.bucket.begin(), key.bucket.end()}; }

Planner::Planner(const Problem& problem, const Settings& settings)
    : settings_(settings),
      target_(resolve_target(settings.target, problem.device)),
      symbols_(problem.symbols),
      bound_(attnc::bind(problem.algorithm, problem.symbols)),
      pipeline_(fuse(bound_)),
      strides_(problem.strides),
      machine_(target_.machine(problem.algorithm)),
      signature_(signature_of(problem)) {
  if (target_.arch() != nullptr && !settings.schedule.copies)
    settings_.schedule.copies = read_environment().copies;
  key_ = {hash_of(problem, bound_.dims), device_of(target_, settings)};
  const std::vector<std::string> relevant = scheduling_dims(pipeline_);
  for (const DimDecl& dim : bound_.dims) {
    if (std::ranges::find(relevant, dim.name) != relevant.end())
      key_.bucket[dim.name] = bucket_of(problem.symbols.at(dim.name));
  }
}

TuningStore& Planner::store() const {
  return settings_.tuning != nullptr ? *settings_.tuning : default_tuning_store();
}

Plan Planner::plan() const { return plan(sizes_of(key_), choices(key_)); }

/// Storing an operand rounds it, so where the batch may not change a result's bits, its size has no say.
Pipeline Planner::pipeline_for(const Symbols& sizes, const Choices& choices) const {
  const auto is_invariant = [](const Stage& stage) { return stage.schedule.batch_invariant == true; };
  const bool is_fixed =
      choices.pinned.batch_invariant.value_or(std::ranges::any_of(pipeline_.stages, is_invariant));
  if (const std::optional<Algorithm> recast = scan::choose_forms(bound_, machine_, sizes, choices))
    return fuse(*recast, is_fixed ? Symbols{} : sizes);
  return is_fixed || bound_.derivation ? pipeline_ : fuse(bound_, sizes);
}

Plan Planner::plan(const Symbols& sizes, Choices choices) const {
  if (!choices.pinned.copies) choices.pinned.copies = settings_.schedule.copies;
  const Pipeline pipeline = pipeline_for(sizes, choices);
  Plan first = make_plan(pipeline, strides_, machine_, sizes, choices);
  const cuda::Arch* arch = target_.arch();
  if (arch == nullptr || choices.tuned != Schedule{} || cuda::fits(first, *arch)) return first;
  Machine two_sweeps = machine_;
  two_sweeps.gpu = Gpu{arch->shared_bytes, arch->has_tensor_pipeline(), arch->has_warpgroups()};
  if (first.schedule().passes == 1) {
    Plan second = make_plan(pipeline, strides_, two_sweeps, sizes, choices);
    if (cuda::fits(second, *arch)) return second;
  }
  // An estimate counts only the tiles of attention's usual shape. Told of no room, it takes the smallest.
  Machine cramped = machine_;
  cramped.gpu = Gpu{.async_copies = arch->has_tensor_pipeline()};
  return make_plan(pipeline, strides_, cramped, sizes, choices);
}

std::vector<Schedule> Planner::resplit(const Schedule& schedule) const {
  const Symbols sizes = sizes_of(key_);
  std::vector<Schedule> others;
  for (const Schedule& change : other_splits(plan(sizes, {schedule}), sizes)) {
    const Schedule other = settings_.schedule.over(change).over(schedule);
    if (other != schedule) add_distinct(others, other);
  }
  return others;
}

std::vector<Schedule> Planner::candidates() const {
  const Symbols sizes = sizes_of(key_);
  const Plan estimate = plan(sizes, {settings_.schedule});
  std::vector<Schedule> schedules = resplit(estimate.schedule());
  schedules.insert(schedules.begin(), estimate.schedule());
  for (const int64_t chunk : scan::chunks_to_try(bound_, machine_, sizes))
    add_distinct(schedules, plan(sizes, {settings_.schedule, {.chunk = chunk}}).schedule());
  for (const Schedule& change : other_tiles(estimate, sizes)) {
    add_distinct(schedules, plan(sizes, {settings_.schedule, change}).schedule());
  }
  return schedules;
}

Cost Planner::cost(const Plan& plan) const {
  const Derivation* derivation = bound_.derivation.get();
  return count_cost(plan, derivation != nullptr ? attnc::bind(derivation->original, symbols_) : bound_,
                    symbols_, target_.arch());
}

std::vector<std::vector<Schedule>> Planner::changes_of_other_stages() const {
  const Symbols sizes = sizes_of(key_);
  return other_stages(plan(sizes, {settings_.schedule}), sizes);
}

std::string Planner::source(const Plan& plan) const {
  Program program = lower(plan);
  program.default_splits = 1;
  if (const cuda::Arch* arch = target_.arch())
    return cuda::device_source(cuda::emit_kernels(program, *arch).kernels, program.algorithm, *arch);
  return cpu::emit(std::string(kJitEntry), {{std::move(program)}}, *target_.isa());
}

std::unique_ptr<const Executable> Planner::compile(const Plan& plan) const {
  if (const cuda::Arch* arch = target_.arch()) return cuda::make_executable(lower(plan), *arch);
  return cpu::make_executable(source(plan), kJitEntry, plan.schedule().splits.value_or(0));
}

}  // namespace attnc
