#include "attnc/codegen/cuda/chores.h"

#include <algorithm>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/domain_check.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// The first index of each read of an input.
Exprs first_indices(const InputDecl& input, const Exprs& roots) {
  Exprs firsts;
  for (const Expr& root : roots) {
    visit(root, [&](const Expr& e) {
      if (e.op() == Op::Read && e.name() == input.name) add_unique(firsts, e[0]);
      return true;
    });
  }
  return firsts;
}

/// The axis of the sequences that an input has entries for: every read of it starts with that axis, and every
/// output has it. Offsets that place outputs have none, since one bad entry leaves no way to tell whose rows
/// are whose.
Expr sequence_axis(const InputDecl& input, const Algorithm& algorithm) {
  if (input.shape.empty()) return {};
  Exprs places;
  Exprs values;
  for (const FuncDecl& func : algorithm.funcs) {
    places = unite(places, func.indices);
    values.push_back(func.value);
  }
  const Exprs firsts = first_indices(input, unite(places, values));
  const Exprs axes = free_axes(firsts);
  const int64_t reach = input.domain.kind == Domain::Kind::Offsets ? 1 : 0;
  if (axes.size() != 1 || (reach > 0 && !first_indices(input, places).empty())) return {};
  const Expr& axis = axes[0];
  const auto has_it = [&](const FuncDecl* output) { return contains(free_axes(output->indices), axis); };
  const bool fits = subtract(firsts, {axis, simplify(axis + reach)}).empty() &&
                    simplify(axis.extent() + reach == input.shape[0]).is(true);
  return fits && std::ranges::all_of(algorithm.outputs(), has_it) ? axis : Expr();
}

/// Whether a kernel only pads the rows of outputs that some offsets leave over, and no other kernel reads
/// them.
bool pads_spare_rows(const TileKernel& kernel, const Program& program) {
  bool pads = std::ranges::any_of(kernel.grid, [](const GridAxis& axis) {
    return any_node(axis.extent, [](const Expr& e) { return e.op() == Op::Read; });
  });
  for_each<Assign>(kernel.body, [&](const Assign& assign) {
    if (assign.target.op() == Op::Symbol) return;
    const std::string& name = assign.target.name();
    const FuncDecl* func = program.algorithm.find_func(name);
    const auto is_read_by = [&](const TileKernel& other) {
      return reads_of(If{true, other.body}).contains(name);
    };
    pads = pads && func != nullptr && func->placement == Placement::Output && assign.value.is_const() &&
           assign.value.same(func->padding) && std::ranges::none_of(program.kernels, is_read_by);
  });
  return pads;
}

/// A kernel that runs beside the checks has to repeat those that concern it, so that it leaves alone what
/// they overwrite. Each of its blocks can afford a list of offsets, and one row of a table.
bool can_host(const TileKernel& kernel, const Chores& chores, const Algorithm& algorithm) {
  if (!kernel.strategy.takes_chores) return false;
  if (std::ranges::all_of(algorithm.outputs(), &FuncDecl::in_place)) return true;
  const auto is_sequence = [&](const GridAxis& axis) {
    return axis.task.defined() && axis.task.same(chores.sequence);
  };
  return std::ranges::all_of(
             chores.others,
             [](const InputDecl* input) { return input->domain.kind == Domain::Kind::Offsets; }) &&
         std::ranges::all_of(chores.by_sequence,
                             [](const InputDecl* input) { return input->shape.size() <= 2; }) &&
         (chores.by_sequence.empty() || std::ranges::any_of(kernel.grid, is_sequence));
}

/// A page table is often far wider than its sequences are long, so a search finds where its use ends.
Expr end_of_use(const Expr& is_used, const Expr& axis, Names names) {
  if (!is_used.depends_on(axis)) return axis.extent();
  const Expr entry = natural(names.fresh("later_entry"));
  const Expr may_be_used = bounds(is_used, [&](const Expr& e) -> std::optional<Interval> {
                             if (e.same(axis)) return Interval{entry, axis.extent() - 1};
                             return e.depends_on(axis) ? std::nullopt : std::optional(Interval{e, e});
                           }).high;
  const Expr last =
      intrinsic(Intrinsic::FindRun, {entry, 0, axis.extent(), select(may_be_used, 0, 1)}, Type::Int);
  return min(last + 1, axis.extent());
}

}  // namespace

Chores chores_of(const Program& program) {
  Chores chores;
  for (const InputDecl& input : program.algorithm.inputs) {
    if (input.domain.kind == Domain::Kind::Any) continue;
    const Expr axis = sequence_axis(input, program.algorithm);
    if (!chores.sequence.defined()) chores.sequence = axis;
    (axis.defined() && axis.same(chores.sequence) ? chores.by_sequence : chores.others).push_back(&input);
  }
  if (!chores.has_checks()) return chores;
  for (const TileKernel& kernel : program.kernels) {
    if (pads_spare_rows(kernel, program)) {
      chores.paddings.push_back(&kernel);
    } else {
      chores.host = can_host(kernel, chores, program.algorithm) ? &kernel : nullptr;
    }
  }
  return chores;
}

Faults faults_of(const InputDecl& input, const Expr& position, const Program& program, const Names& names) {
  auto [axes, is_outside, is_used] = domain_check(input, program.algorithm, names);
  is_used = confine_indices(is_used, program.algorithm);
  if (position.defined()) {
    const auto at = [first = axes[0]](const Expr& e, const Expr& entry) {
      return substitute(e, {{first, entry}});
    };
    is_outside = input.domain.kind == Domain::Kind::Offsets
                     ? at(is_outside, position) || at(is_outside, position + 1)
                     : at(is_outside, position);
    is_used = at(is_used, position);
    axes.erase(axes.begin());
  }
  const auto flat = [&](const Expr& e) { return flatten_reads(simplify(e), program); };
  Faults faults{axes, flat(is_outside && is_used)};
  if (axes.empty()) return faults;
  faults.axes.back() = axes.back().with({flat(end_of_use(is_used, axes.back(), names))});
  faults.fails = substitute(faults.fails, {{axes.back(), faults.axes.back()}});
  return faults;
}

}  // namespace attnc::cuda
