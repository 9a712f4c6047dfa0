#include <algorithm>
#include <functional>
#include <utility>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/gradient/backpropagate.h"
#include "attnc/codegen/scan/chunks.h"
#include "attnc/codegen/scan/passes.h"
#include "attnc/codegen/scan/reverse_steps.h"
#include "attnc/codegen/schedule/scans.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"

namespace attnc::scan {
namespace {

/// A decay for each channel takes more dots each time that a chunk doubles, so its chunks are short.
constexpr int64_t kShortChunk = 16;
constexpr int64_t kLongChunk = 64;
/// The side of a matrix instruction.
constexpr int64_t kNarrowestMatrix = 16;

bool has_scans(const Algorithm& algorithm) {
  return std::ranges::count(algorithm.funcs, Placement::Scan, &FuncDecl::placement) > 0;
}

Algorithm inlined(const Algorithm& algorithm) {
  return inline_funcs(inline_funcs(algorithm, Placement::Auto), Placement::Inlined).map([](const Expr& e) {
    return simplify(e);
  });
}

[[noreturn]] void refuse_chunks(int64_t length, const Algorithm& algorithm) {
  refuse(
      "'chunk' is {}, but no scan of {} has an update of the form decay * state + outer products, with a "
      "decay that "
      "is plainly positive, such as an exponential",
      length, algorithm.name);
}

/// The steps of a typical sequence.
double steps_of(const FuncDecl& scan, const Algorithm& algorithm, const Symbols& sizes) {
  const auto size_of = [&](const Expr& extent) {
    const Expr most = limits(extent, algorithm).high;
    const auto is_unknown = [&](const Expr& e) { return e.op() == Op::Symbol && !sizes.contains(e.name()); };
    return most.defined() && !any_node(most, is_unknown) ? std::max(evaluate(most, sizes), 1.0) : 1.0;
  };
  const Expr& extent = scan.indices[0].extent();
  const auto runs = packed_runs(extent, algorithm);
  return size_of(extent) / (runs ? size_of(runs->axis.extent()) : 1);
}

/// Whether a state ends in two wide axes, and each step reads a vector along each.
bool adds_outer_products(const FuncDecl& scan) {
  if (scan.indices.size() < 3) return false;
  const Exprs sides(scan.indices.end() - 2, scan.indices.end());
  return std::ranges::all_of(sides, [&](const Expr& side) {
    const auto is_vector = [&](const Expr& e) {
      return e.op() == Op::Read && e.depends_on(scan.indices[0]) && e.depends_on(side) &&
             intersect(sides, e.free_axes()).size() == 1;
    };
    return side.extent().is_const() && side.extent().integer() >= kNarrowestMatrix &&
           any_node(scan.value, is_vector);
  });
}

/// Chunks do more arithmetic than steps. A GPU wins that back on its tensor cores, and a CPU in its
/// registers, where short chunks waste least, if the state is wide and has one decay.
int64_t estimate_chunk(const LinearRule& rule, double steps, const Machine& machine) {
  const int64_t length = machine.gpu && !rule.decays_by_channel() ? kLongChunk : kShortChunk;
  const int64_t width = std::min(rule.d.extent().integer(), rule.e.extent().integer());
  const bool pays = machine.gpu ? machine.native_dot && width >= kNarrowestMatrix
                                : width >= 128 && !rule.decays_by_channel();
  return pays && steps >= static_cast<double>(std::max<int64_t>(length / 2, 32)) ? length : 1;
}

/// Gives each linear rule chunks of the length that `length_of` says, unless that is 1. False if it has none.
bool chunk_rules(Algorithm& algorithm,
                 const std::function<int64_t(const FuncDecl&, const LinearRule&)>& length_of) {
  bool has_changed = false;
  algorithm.funcs = in_order(std::move(algorithm.funcs));
  Names names(algorithm);
  for (Group& group : find_groups(algorithm)) {
    Algorithm isolated = algorithm;
    isolate(group, isolated, names);
    const std::optional<LinearRule> rule = as_linear_rule(group, isolated);
    const int64_t length = rule ? length_of(*isolated.find_func(group.scans[0]), *rule) : 1;
    if (length == 1) continue;
    const Form form = ChunkedForward(group, *rule, length, isolated, names).finish();
    remove_group(group, isolated);
    isolated.funcs.insert(isolated.funcs.begin(), form.funcs.begin(), form.funcs.end());
    algorithm.funcs = in_order(std::move(isolated.funcs));
    has_changed = true;
  }
  return has_changed;
}

/// Each chunk keeps a state, which asks for long chunks. But without matrix instructions the work within a
/// chunk soon outgrows that on the state, so narrow heads get shorter ones.
Expr training_length(const LinearRule& rule, const Algorithm& algorithm) {
  const int64_t longest = rule.decays_by_channel() ? kShortChunk : kLongChunk;
  if (!algorithm.inputs.empty() && size_of(algorithm.lead_input()->dtype) == 2) return longest;
  const int64_t shortest = rule.decays_by_channel() ? kShortChunk / 2 : kShortChunk;
  const Expr width = min(rule.d.extent(), rule.e.extent());
  return simplify(clamp(width / (rule.decays_by_channel() ? 32 : 64), 1, longest / shortest) * shortest);
}

Form form_with_gradients(const Group& group, const Algorithm& algorithm, Names& names) {
  const std::optional<LinearRule> rule = as_linear_rule(group, algorithm);
  const std::optional<int64_t> pinned = algorithm.find_func(group.scans[0])->schedule.chunk;
  if (!rule || pinned == 1) return steps_with_gradients(group, algorithm, names);
  return chunks_with_gradients(group, *rule, pinned ? *pinned : training_length(*rule, algorithm), algorithm,
                               names);
}

/// Replaces a group by inputs and outputs.
void cut_out(const Group& group, const Form& form, Derivation& cut) {
  Algorithm& algorithm = cut.original;
  std::vector<std::string> results = group.finals;
  for (const Readout& readout : group.readouts) results.push_back(readout.name);
  for (const std::string& name : results) {
    const FuncDecl& func = *algorithm.find_func(name);
    algorithm.inputs.push_back({name, func.dtype, func.shape});
    cut.inputs.insert(cut.inputs.begin(), name);
  }
  remove_group(group, algorithm);
  for (FuncDecl operand : form.operands) {
    operand.placement = Placement::Output;
    cut.outputs.push_back(operand.name);
    algorithm.funcs.push_back(std::move(operand));
  }
}

}  // namespace

std::vector<FuncDecl> backpropagate(const Derivation& derivation,
                                    const std::vector<std::string>& accumulated) {
  if (!has_scans(derivation.original)) return gradient::backpropagate(derivation, accumulated);
  Derivation cut = derivation;
  Algorithm& algorithm = cut.original = share_operands(inlined(derivation.original));
  Names names(algorithm);
  std::vector<Group> groups = find_groups(algorithm);
  for (Group& group : groups) isolate(group, algorithm, names);
  std::vector<Form> forms;
  std::vector<FuncDecl> funcs;
  for (const Group& group : groups) {
    const Form& form = forms.emplace_back(form_with_gradients(group, algorithm, names));
    funcs.insert(funcs.end(), form.funcs.begin(), form.funcs.end());
  }
  const auto asks = std::ranges::find_if(algorithm.funcs, is_chunked);
  if (asks != algorithm.funcs.end() && std::ranges::none_of(funcs, is_chunked))
    refuse_chunks(*asks->schedule.chunk, algorithm);
  for (size_t n = 0; n < groups.size(); ++n) cut_out(groups[n], forms[n], cut);
  for (FuncDecl& func : algorithm.funcs) {
    const auto is_reader = [&](const FuncDecl& other) { return other.reads(func.name); };
    if (func.placement == Placement::Auto && std::ranges::any_of(funcs, is_reader))
      func.placement = Placement::Stored;
  }

  for (FuncDecl& func : gradient::backpropagate(cut, accumulated)) {
    const auto is_its_gradient = [&](const std::string& input) { return gradient_name(input) == func.name; };
    const bool is_wanted = func.is_backward ? std::ranges::any_of(derivation.inputs, is_its_gradient)
                                            : derivation.original.find_func(func.name) != nullptr;
    if (func.placement == Placement::Output && !is_wanted)
      func.placement = func.is_backward ? Placement::Auto : Placement::Stored;
    funcs.push_back(std::move(func));
  }
  // The forward pass goes first, so that it is the same with its backward pass as without.
  std::vector<FuncDecl> both;
  for (const bool is_backward : {false, true})
    std::ranges::copy_if(funcs, std::back_inserter(both),
                         [&](const FuncDecl& func) { return func.is_backward == is_backward; });
  both = in_order(std::move(both));
  // A backward scan runs against the time, so what it needs of a forward one must wait in memory.
  for (FuncDecl& func : both) {
    const auto needs_it = [&](const FuncDecl& other) { return other.is_backward && other.reads(func.name); };
    if (func.placement == Placement::Auto && !func.is_backward && !func.is_padded &&
        std::ranges::any_of(both, needs_it))
      func.placement = Placement::Stored;
  }
  return both;
}

std::optional<Algorithm> choose_forms(const Algorithm& algorithm, const Machine& machine,
                                      const Symbols& sizes, const Choices& choices) {
  if (algorithm.derivation && std::ranges::any_of(algorithm.funcs, is_chunked))
    return place_chunks(algorithm, machine);
  if (algorithm.derivation || !has_scans(algorithm)) return std::nullopt;
  const Schedule outside = choices.pinned.over(choices.tuned);
  const auto is_long = [&](const FuncDecl& func) {
    return func.placement == Placement::Scan && steps_of(func, algorithm, sizes) > 1;
  };
  Algorithm changed = inlined(algorithm);
  const size_t unshared = changed.funcs.size();
  if (std::ranges::any_of(algorithm.funcs, is_long) && outside.batch_invariant != true)
    changed = share_operands(std::move(changed));
  const bool shares = changed.funcs.size() > unshared;
  const bool chunks = chunk_rules(changed, [&](const FuncDecl& scan, const LinearRule& rule) {
    const Schedule given = outside.over(scan.schedule);
    // A schedule that has no `chunk`, but is tuned or counts steps, is for the scan as it is written.
    const bool is_stepwise =
        given.tile_stream || given.batch_invariant == true || choices.tuned.unqualified() != Schedule{};
    return given.chunk.value_or(
        is_stepwise ? 1 : estimate_chunk(rule, steps_of(scan, algorithm, sizes), machine));
  });
  if (!chunks && choices.pinned.chunk > 1) refuse_chunks(*choices.pinned.chunk, algorithm);
  if (chunks) return place_chunks(std::move(changed), machine);
  return shares ? std::optional(std::move(changed)) : std::nullopt;
}

std::vector<int64_t> chunks_to_try(const Algorithm& algorithm, const Machine& machine, const Symbols& sizes) {
  std::vector<int64_t> lengths;
  if (algorithm.derivation || !has_scans(algorithm)) return lengths;
  Algorithm plain = inlined(algorithm);
  chunk_rules(plain, [&](const FuncDecl& scan, const LinearRule&) {
    if (steps_of(scan, algorithm, sizes) >= kShortChunk)
      lengths = machine.gpu ? std::vector<int64_t>{64, 32, 16, 1} : std::vector<int64_t>{16, 32, 1};
    return 1;
  });
  return lengths;
}

std::vector<std::string> scans_without_chunks(const Algorithm& algorithm, const Symbols& sizes) {
  std::vector<std::string> names;
  if (!has_scans(algorithm)) return names;
  Algorithm plain = inlined(algorithm);
  chunk_rules(plain, [&](const FuncDecl& scan, const LinearRule&) {
    names.push_back(scan.name);
    return 1;
  });
  const std::vector<std::string> linear = std::exchange(names, {});
  for (const FuncDecl& func : plain.funcs) {
    if (func.placement == Placement::Scan && std::ranges::count(linear, func.name) == 0 &&
        func.schedule.chunk != 1 && steps_of(func, plain, sizes) > kLongChunk && adds_outer_products(func))
      names.push_back(func.name);
  }
  return names;
}

}  // namespace attnc::scan
