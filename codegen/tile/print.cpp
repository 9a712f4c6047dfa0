#include "attnc/codegen/tile/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

template <typename Enum>
std::string_view word_for(Enum value, std::initializer_list<std::string_view> words) {
  return words.begin()[static_cast<size_t>(value)];
}

/// What a target has decided about a statement, in brackets.
std::string decisions(const Assign& assign, std::vector<std::string> more = {}) {
  if (assign.lanes.defined()) more.push_back("lanes " + assign.lanes.name());
  if (assign.run > 1) more.push_back(fmt::format("runs of {}", assign.run));
  for (const auto& [first, count] : assign.prefetches)
    more.push_back(fmt::format("prefetch {} from {}", count, to_string(first)));
  return more.empty() ? "" : fmt::format("  [{}]", fmt::join(more, ", "));
}

std::string print_reduction(const Reduce& reduction, std::string_view name, std::vector<std::string> more) {
  std::string value = fmt::format("{}({}: {})", name, to_string(reduction.over), to_string(reduction.value));
  if (reduction.initial.defined()) {
    value = reduction.op == Op::Sum ? fmt::format("{} + {}", to_string(reduction.initial), value)
                                    : fmt::format("max({}, {})", to_string(reduction.initial), value);
  }
  if (reduction.is_partial) more.emplace_back("each thread's own");
  return fmt::format("{} = {}{}", to_string(reduction.target), value, decisions(reduction, std::move(more)));
}

/// Gives a statement's own line.
struct LinePrinter {
  std::string operator()(const Let& let) const {
    return fmt::format("let {} = {}", to_string(let.target), to_string(let.value));
  }

  std::string operator()(const Map& map) const {
    return fmt::format("{} = {}{}", to_string(map.target), to_string(map.value), decisions(map));
  }

  std::string operator()(const Reduce& reduction) const {
    return print_reduction(reduction, reduction.op == Op::Sum ? "sum" : "max_over", {});
  }

  std::string operator()(const Dot& dot) const {
    const auto type = [](std::optional<DType> dtype) { return dtype ? to_string(*dtype) : "real"; };
    std::vector<std::string> more;
    if (dot.instruction != nullptr) more.emplace_back(dot.instruction->name);
    return print_reduction(
        dot, dot.is_narrow() ? fmt::format("dot<{}, {}>", type(dot.left_type), type(dot.right_type)) : "dot",
        std::move(more));
  }

  std::string operator()(const Copy& copy) const {
    std::vector<std::string> more = {std::string(word_for(copy.engine, {"by threads", "async", "bulk"}))};
    if (!copy.map.empty()) more.push_back(fmt::format("box {} at ({})", copy.map, to_string(copy.corner)));
    if (!copy.adds.is_const()) more.push_back("overwrites unless " + to_string(copy.adds));
    if (!copy.ring.empty()) more.push_back("for " + copy.ring);
    return fmt::format("copy {} {} {}{}", to_string(copy.target),
                       copy.adds.is(false) ? "=" : "+=", to_string(copy.value),
                       decisions(copy, std::move(more)));
  }

  std::string operator()(const Claim& claim) const {
    return fmt::format("let {} = {}, which gains {}", to_string(claim.before), to_string(claim.target),
                       to_string(claim.value));
  }

  std::string operator()(const Loop& loop) const {
    return fmt::format("for {} from {} below {}{}{}{}{}", loop.index.name(), to_string(loop.begin),
                       to_string(loop.end), loop.step == 1 ? "" : fmt::format(" by {}", loop.step),
                       loop.axis.defined() ? " along " + loop.axis.name() : "",
                       loop.backwards ? ", backwards" : "",
                       loop.where.is(true) ? "" : ", where " + to_string(loop.where));
  }

  std::string operator()(const While& loop) const { return "while " + to_string(loop.condition); }
  std::string operator()(const If& branch) const { return "if " + to_string(branch.condition); }

  std::string operator()(const Sync& sync) const {
    return fmt::format("{}{}{}",
                       word_for(sync.kind, {"barrier", "exchange", "meet", "commit copies", "await copies",
                                            "await dot", "await reads", "await writes",
                                            "start the next kernel", "await the kernel before"}),
                       sync.subject.defined() ? " " + sync.subject.name() : "",
                       sync.pending ? fmt::format(", leaving {}", *sync.pending) : "");
  }

  std::string operator()(const Handover& handover) const {
    return fmt::format("{} {}", word_for(handover.kind, {"acquire", "commit", "wait", "release", "skip"}),
                       handover.ring);
  }

  std::string operator()(const Turn& turn) const {
    return fmt::format("{} as {} in {} from {}",
                       turn.step.defined() ? "take turn " + to_string(turn.step) : "end turns",
                       to_string(turn.rank), turn.words.name(), to_string(turn.first));
  }

  std::string operator()(const Role& role) const {
    return fmt::format("role {}, warps {} to {}{}", role.name, role.first_warp,
                       role.first_warp + role.warps - 1,
                       role.registers > 0 ? fmt::format(", {} registers", role.registers) : "");
  }
};

void print_block(std::string& text, const Block& block, const std::string& indent) {
  for (const Statement& statement : block) {
    text += indent + std::visit(LinePrinter{}, static_cast<const Statement::variant&>(statement)) + "\n";
    if (const Block* body = statement.body()) print_block(text, *body, indent + "  ");
  }
}

std::string print_tile(const Tile& tile) {
  std::string text = fmt::format("  tile {}: {}", to_string(tile.element), to_string(tile.dtype));
  if (tile.space != Space::Task) {
    text += fmt::format(" in {}, {}", word_for(tile.space, {"", "registers", "shared memory"}),
                        word_for(tile.layout, {"row-major", "spread", "even columns first", "in eights",
                                               "fragments", "squares", "swizzled", "turned"}));
  }
  return text + (tile.buffers > 1 ? fmt::format(", {} buffers\n", tile.buffers) : "\n");
}

}  // namespace

std::string to_string(const TileKernel& kernel, std::string_view details) {
  std::string text = fmt::format("kernel {}, with the {} along the lanes", kernel.name,
                                 kernel.lanes == Lanes::Rows ? "rows" : "width");
  if (kernel.row_multiple > 1) text += fmt::format(", rows in groups of {}", kernel.row_multiple);
  if (kernel.slabs.defined()) text += fmt::format(", for each of {} slabs", to_string(kernel.slabs));
  if (kernel.warps > 1) text += fmt::format(", {} warps", kernel.warps);
  if (kernel.stages > 1) text += fmt::format(", {} stages", kernel.stages);
  if (kernel.register_rows) text += fmt::format(", {} register rows", *kernel.register_rows);
  if (kernel.register_vectors) text += fmt::format(", {} register vectors", *kernel.register_vectors);
  text += fmt::format("{}\n{}", kernel.strategy.has_roles ? ", with roles" : "", details);
  for (const GridAxis& axis : kernel.grid)
    text += fmt::format("  task {} < {}\n", axis.index.name(), to_string(axis.extent));
  Exprs axes;
  walk(kernel.body, [&](const Statement& statement) { axes = unite(axes, statement.axes()); });
  for (const Expr& axis : axes) {
    text += fmt::format("  axis {} < {}{}\n", axis.name(), to_string(axis.extent()),
                        axis.extent().is_const() ? "" : fmt::format(" <= {}", capacity_of(axis)));
  }
  for (const Tile& tile : kernel.tiles) text += print_tile(tile);
  print_block(text, kernel.body, "  ");
  return text;
}

std::string print_workspace(const Program& program) {
  std::string text;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role != Buffer::Role::Workspace) continue;
    text +=
        fmt::format("workspace {}: {}[{}]\n", buffer.name, to_string(buffer.dtype), to_string(buffer.shape));
  }
  return text;
}

std::string to_string(const Program& program) {
  std::string text = print_workspace(program);
  for (const TileKernel& kernel : program.kernels) text += (text.empty() ? "" : "\n") + to_string(kernel);
  return text;
}

std::string summary(const Statement& statement) {
  const Expr& target = statement.assign()->target;
  const std::string axes = to_string(target.free_axes());
  std::string text = target.name() + (axes.empty() ? "" : "(" + axes + ")");
  if (const auto* reduction = statement.as<Reduce>()) {
    const char* how = statement.is<Dot>() ? "dot" : reduction->op == Op::Sum ? "sum" : "max";
    text += fmt::format(": {} over {}", how, to_string(reduction->over));
  }
  return text;
}

}  // namespace attnc
