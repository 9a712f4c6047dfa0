#include "attnc/codegen/cpu/print/kernel.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"

#include "attnc/codegen/cpu/print/loops.h"
#include "attnc/codegen/emit/dispatch.h"

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/compile.h"
#include "attnc/codegen/emit/scalar_statements.h"
#include "attnc/codegen/tile/print.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"

namespace attnc::cpu {
namespace {

/// The most that one worker may have.
constexpr double kMostTileElements = 1 << 27;

void open_loop(const Loops& loops, const Loop& loop) {
  const std::string index = loops.scalar(loop.index);
  const std::string begin = loops.scalar(loop.begin);
  if (loop.backwards) {
    loops.out.open("for (i64 {0} = {1}; {0} >= {2}; {0} -= {3})", index, loops.scalar(loop.last()), begin,
                   loop.step);
  } else {
    loops.out.open("for (i64 {0} = {1}; {0} < {2}; {0} += {3})", index, begin, loops.scalar(loop.end),
                   loop.step);
  }
  if (!loop.where.is(true)) loops.out.line("if ({}) continue;", loops.scalar(simplify(!loop.where)));
}

void emit_block(const Loops& loops, const Block& block) {
  Writer& out = loops.out;
  for (size_t n = 0; n < block.size(); ++n) {
    const Statement& statement = block[n];
    if (loops.kernel.lane.defined() && statement.is<Assign>()) {
      VectorPrinter printer = loops.printer();
      emit_scalar(out, printer, statement);
      continue;
    }
    std::vector<const Statement*> group = {&statement};
    if (statement.is<Assign>() && statement.axes().empty()) {
      emit_nest(loops, group);
      continue;
    }
    out.gap();
    if (const Block* body = statement.body()) {
      if (const auto* loop = statement.as<Loop>()) {
        open_loop(loops, *loop);
      } else {
        out.open("if ({})", loops.scalar(std::get<If>(statement).condition));
      }
      emit_block(loops, *body);
      out.close();
      continue;
    }
    while (n + 1 < block.size() && can_join(loops, group, block[n + 1])) group.push_back(&block[++n]);
    std::vector<std::string> summaries(group.size());
    std::ranges::transform(group, summaries.begin(),
                           [](const Statement* member) { return summary(*member); });
    out.line("// {}", fmt::join(summaries, "; "));
    if (const auto* dot = statement.as<Dot>()) {
      emit_dot(loops, *dot);
    } else {
      emit_nest(loops, group);
    }
  }
}

/// The extents of a tile in memory, where its innermost axis fills whole vectors.
Shape storage_of(const Tile& tile, const Loops& loops) {
  Shape extents;
  for (const Expr& axis : tile.axes()) extents.push_back(capacity_of(axis));
  if (extents.empty()) return extents;
  int64_t vectors = (extents.back() + loops.width - 1) / loops.width;
  // At a pitch of many cache lines, a column of the tile would crowd into a few sets of the cache.
  if (extents.size() > 1 && vectors * loops.isa.vector_bytes % 512 == 0)
    vectors += 64 / loops.isa.vector_bytes;
  extents.back() = vectors * loops.width;
  return extents;
}

void emit_tiles(const Loops& loops, const std::string& type) {
  double elements = 0;
  loops.out.open("struct alignas(64) {}", type);
  for (const Tile& tile : loops.kernel.tiles) {
    std::string brackets;
    double size = 1;
    for (const int64_t extent : storage_of(tile, loops)) {
      brackets += fmt::format("[{}]", extent);
      size *= static_cast<double>(extent);
    }
    elements += size;
    loops.out.line("alignas(64) {} {}{};", element_type(tile.dtype, loops.kernel.real), c_name(tile.name()),
                   brackets);
  }
  loops.out.close(1, ";");
  if (elements > kMostTileElements) {
    refuse(
        "the tiles of '{}' are past the limit of 2^27 elements; use smaller widths, 'tile_rows' or "
        "'tile_stream'",
        loops.kernel.name);
  }
}

/// A kernel, with the names of the members that belong to it.
struct Launch {
  TileKernel kernel;
  std::string tiles_type;
  /// The grid's extents. A ragged one is a member that holds its largest value.
  Exprs extents;
};

/// The earlier grid axes that an extent uses, directly or through their own extents.
std::vector<GridAxis> ragged_over(const Expr& extent, const std::vector<GridAxis>& grid) {
  std::vector<GridAxis> used;
  NameSet names = names_in(extent);
  for (size_t n = grid.size(); n-- > 0;) {
    if (!names.contains(grid[n].index.name())) continue;
    used.push_back(grid[n]);
    names.merge(names_in(grid[n].extent));
  }
  return {used.rbegin(), used.rend()};
}

void emit_task(const Loops& loops, const Launch& launch) {
  Writer& out = loops.out;
  const TileKernel& kernel = launch.kernel;
  // Inlining would only have the compiler optimise this body again at each level.
  out.open("__attribute__((noinline)) void {}(i64 task, {}& __restrict tiles) const", c_name(kernel.name),
           launch.tiles_type);
  for (size_t n = 0; n < kernel.grid.size(); ++n) {
    const Expr& index = kernel.grid[n].index;
    const Expr& extent = kernel.grid[n].extent;
    // No extent is zero here, or there would be no task.
    std::string position = "task";
    for (size_t inner = kernel.grid.size(); inner-- > n + 1;)
      position += fmt::format(" / {}", loops.scalar(launch.extents[inner]));
    out.line("const i64 {} = {}{};", loops.scalar(index), position,
             n == 0 ? "" : " % " + loops.scalar(launch.extents[n]));
    if (!ragged_over(extent, kernel.grid).empty()) out.line("if ({}) return;", loops.scalar(extent <= index));
  }
  for (const Tile& tile : kernel.tiles) out.line("auto& {0} = tiles.{0};", c_name(tile.name()));
  emit_block(loops, kernel.body);
  out.close();
}

void emit_launch(Writer& out, VectorPrinter& printer, const std::string& plan, const Launch& launch) {
  const TileKernel& kernel = launch.kernel;
  out.gap();
  for (size_t n = 0; n < kernel.grid.size(); ++n) {
    if (launch.extents[n].is_const()) continue;
    const std::vector<GridAxis> outer = ragged_over(kernel.grid[n].extent, kernel.grid);
    for (const GridAxis& axis : outer)
      out.open("for (i64 {0} = 0; {0} < {1}; ++{0})", printer.print(axis.index), printer.print(axis.extent));
    out.line("{0} = max({0}, {1});", printer.print(launch.extents[n]), printer.print(kernel.grid[n].extent));
    out.close(outer.size());
  }
  out.line("run_tasks<&{}::{}, {}>(context, *this, {});", plan, c_name(kernel.name), launch.tiles_type,
           printer.print(simplify(product_of(launch.extents, Type::Int))));
}

Launch launch_of(TileKernel kernel, Program& program, size_t number) {
  Launch launch{.tiles_type = fmt::format("Tiles{}", number)};
  for (const GridAxis& axis : kernel.grid) {
    const Expr& extent = axis.extent;
    const std::string hint = fmt::format("{}_extent{}", axis.index.name(), number);
    launch.extents.push_back(extent.is_const() ? simplify(max(extent, 0))
                                               : natural(program.names.fresh(kernel.names.fresh(hint))));
  }
  launch.kernel = std::move(kernel);
  return launch;
}

/// The names that a kernel reads or writes, those that size its grid included.
NameSet names_used(const TileKernel& kernel) {
  NameSet used;
  for (const GridAxis& axis : kernel.grid) used.merge(reads_of(If{axis.extent}));
  for (const Statement& statement : kernel.body) {
    used.merge(reads_of(statement));
    used.merge(writes_of(statement));
  }
  return used;
}

}  // namespace

void emit_program(Writer& out, const std::string& name, Program program, const Isa& isa) {
  std::vector<Launch> launches;
  for (const TileKernel& kernel : program.kernels) {
    Launch launch = launch_of(prepare(kernel, program), program, launches.size() + 1);
    if (!contains(launch.extents, 0)) launches.push_back(std::move(launch));
  }
  std::vector<NameSet> uses;
  Exprs slabs;
  for (const Launch& launch : launches) {
    uses.push_back(names_used(launch.kernel));
    slabs.push_back(launch.kernel.slabs);
  }
  const LaunchPlan plan = plan_calls(program, uses, slabs);
  const WorkspaceLayout& workspace = plan.workspace;
  VectorPrinter printer(program, 1);

  out.open("struct {} : Arguments", name);
  emit_plan_members(out, plan, program);
  out.line("char* workers = nullptr;");
  if (program.slab.defined()) out.line("i64 {} = 0;", printer.print(program.slab));
  for (const Launch& launch : launches) {
    for (const Expr& extent : launch.extents) {
      if (!extent.is_const()) out.line("i64 {} = 0;", printer.print(extent));
    }
  }

  std::string largest = "0";
  for (const Launch& launch : launches) {
    Names names = launch.kernel.names;
    const Loops loops(out, program, launch.kernel, isa, names);
    out.gap();
    emit_tiles(loops, launch.tiles_type);
    out.gap();
    emit_task(loops, launch);
    const std::string size = fmt::format("sizeof({})", launch.tiles_type);
    largest = largest == "0" ? size : fmt::format("max({}, {})", largest, size);
  }

  out.gap();
  open_layout(out, printer, plan, program);
  out.line("workers = (char*)(workspace + {});", printer.print(workspace.bytes));
  out.line("return {} + context.threads * {};", printer.print(workspace.bytes), largest);
  out.close();
  out.gap();
  out.open("__attribute__((noinline)) int run(const attnc_context& context)");
  for (size_t n = 0; n < launches.size(); ++n) {
    if (n == workspace.zeroed_before)
      out.line("__builtin_memset({}, 0, {});", c_name(workspace.regions[0].buffer),
               printer.print(workspace.zeroed_bytes));
    const SlabLoop* loop = plan.loop_at(n);
    if (loop != nullptr && n == loop->first)
      out.open("for ({0} = 0; {0} < {1}; ++{0})", printer.print(program.slab), printer.print(loop->slabs));
    emit_launch(out, printer, name, launches[n]);
    if (loop != nullptr && n == loop->last) out.close();
  }
  out.line("return ATTNC_OK;");
  out.close(2, ";");
}

}  // namespace attnc::cpu
