#include <algorithm>
#include <ranges>
#include <span>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Whether `root` reads `name` only at `indices`, and outside any reduction.
bool reads_only_at(const Expr& root, const std::string& name, std::span<const Expr> indices) {
  return !any_node(root, [&](const Expr& e) {
    if (is_reduction(e.op())) return !reads_in(e, name).empty();
    return e.op() == Op::Read && e.name() == name && !std::ranges::equal(e.operands(), indices, &Expr::same);
  });
}

/// Whether each task of a scan's last stage loads its own part of the input, and stores that same part. A
/// state that no reduction runs over may have copies in threads that never meet.
bool is_carried_in_place(const FuncDecl& output, const FuncDecl& scan, const Algorithm& algorithm) {
  const Exprs axes(scan.indices.begin() + 1, scan.indices.end());
  const auto is_reader = [&](const FuncDecl& func) { return func.reads(scan.name); };
  const auto is_reduced = [&](const FuncDecl& func) {
    return any_node(func.value, [&](const Expr& e) {
      return is_reduction(e.op()) && contains(free_axes(reads_in(e, scan.name)), e[0]);
    });
  };
  Exprs last = scan.indices;
  last[0] = output.value.op() == Op::Read ? output.value[0] : Expr(0);
  return output.value.same(scan.element().with(last)) && subtract(axes, free_axes(output.indices)).empty() &&
         reads_in(scan.value, output.overwrites).empty() &&
         reads_only_at(scan.initial, output.overwrites, output.indices) &&
         &*std::ranges::find_if(algorithm.funcs | std::views::reverse, is_reader) == &output &&
         std::ranges::any_of(algorithm.funcs, is_reduced);
}

bool is_safe(const FuncDecl& output, const Algorithm& algorithm) {
  const InputDecl* input = algorithm.find_input(output.overwrites);
  if (input == nullptr || input->dtype != output.dtype) return true;
  return (output.in_place || output.is_total()) &&
         std::ranges::all_of(algorithm.funcs, [&](const FuncDecl& func) {
           if (!func.reads(input->name)) return true;
           if (&func == &output) return reads_only_at(func.value, input->name, func.indices);
           return func.placement == Placement::Scan && output.value.name() == func.name &&
                  is_carried_in_place(output, func, algorithm);
         });
}

/// Only the elements that the update reaches wait, so a pool's other slots cost nothing.
void delay_update(const FuncDecl& output, Algorithm& algorithm) {
  FuncDecl waiting = output;
  waiting.name = Names(algorithm).fresh(output.name + "_waiting");
  waiting.placement = Placement::Stored;
  waiting.dtype = algorithm.real_type();
  waiting.overwrites.clear();
  waiting.in_place = waiting.is_padded = false;
  waiting.indices = free_axes(output.indices);
  waiting.shape.clear();
  for (const Expr& axis : waiting.indices) waiting.shape.push_back(longest(axis, algorithm));
  *std::ranges::find(algorithm.funcs, output.name, &FuncDecl::name) = waiting;
  FuncDecl& copy = algorithm.funcs.emplace_back(output);
  copy.value = waiting.element();
  copy.schedule = {};
}

}  // namespace

Algorithm delay_overwrites(Algorithm algorithm) {
  const Algorithm original = algorithm;
  for (const FuncDecl* output : original.outputs()) {
    if (is_safe(*output, original)) continue;
    if (output->in_place) {
      delay_update(*output, algorithm);
      continue;
    }
    const std::string waiting = Names(algorithm).fresh(output->name + "_waiting");
    const auto redirect = [&](const Expr& e) {
      return e.op() == Op::Read && e.name() == output->name
                 ? Expr::make(Op::Read, e.type(), e.operands(), waiting)
                 : Expr();
    };
    algorithm = algorithm.map([&](const Expr& e) { return rewrite(e, {}, redirect); });
    FuncDecl& early = *std::ranges::find(algorithm.funcs, output->name, &FuncDecl::name);
    early.name = waiting;
    early.placement = Placement::Stored;
    early.overwrites.clear();
    FuncDecl copy{.name = output->name,
                  .placement = Placement::Output,
                  .dtype = output->dtype,
                  .shape = output->shape,
                  .overwrites = output->overwrites};
    for (const Expr& extent : copy.shape)
      copy.indices.push_back(Axis("n" + std::to_string(copy.indices.size()), extent));
    copy.value = Expr::make(Op::Read, Type::Real, copy.indices, waiting);
    algorithm.funcs.push_back(copy);
  }
  return algorithm;
}

}  // namespace attnc
