#include "attnc/codegen/cuda/print/kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/print/statements.h"
#include "attnc/codegen/tile/print.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// The period of the widest swizzle.
constexpr int64_t kSwizzleBytes = 1024;

int64_t round_up(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

int64_t rows_of(const Expr& tile) {
  int64_t rows = 1;
  for (const Expr& axis : tile.operands()) rows *= capacity_of(axis);
  return rows / capacity_of(tile.operands().back());
}

/// Most positions are 64-bit, but a count within a tile is not, which keeps the tests against it cheap.
std::string_view scalar_type(const Assign& let) {
  if (let.target.type() != Type::Int) return let.target.type() == Type::Real ? "real" : "bool";
  return let.kind == Assign::Kind::Map && range_of(let.target).low >= 0 && range_of(let.value).high < 0x1p16
             ? "int"
             : "i64";
}

void emit_sync(Emitter& emitter, const Sync& sync) {
  Writer& out = emitter.out;
  switch (sync.kind) {
    case Sync::Kind::Barrier: return out.line("barrier<{}>();", emitter.kernel.has_warpgroup_dots);
    case Sync::Kind::Commit: return out.line("commit_copies();");
    case Sync::Kind::AwaitCopies:
      return sync.pending ? out.line("await_copies<{}>();", *sync.pending) : out.line("await_all_copies();");
    case Sync::Kind::AwaitDot:
      return out.line("await_dot<{}>({});", sync.pending.value_or(0), c_name(sync.tile.name()));
  }
}

void emit_assign(Emitter& emitter, const Assign& assign) {
  Writer& out = emitter.out;
  ThreadPrinter& printer = emitter.printer;
  const bool is_let = assign.target.op() == Op::Symbol;
  if (is_let && assign.kind == Assign::Kind::Map) {
    printer.share(assign.value, out, emitter.names);
    return out.line("const {} {} = {};", scalar_type(assign), c_name(assign.target.name()),
                    printer.print(assign.value));
  }
  if (!assign.axes().empty()) {
    out.gap();
    out.line("// {}", summary(assign));
  }
  if (is_let) out.line("{} {};", scalar_type(assign), c_name(assign.target.name()));
  if (emitter.kernel.fragments.contains(assign.target.name()))
    return out.line("to_fragments({}, {});", c_name(assign.value.name()), c_name(assign.target.name()));
  if (assign.kind == Assign::Kind::Map) return emit_map(emitter, assign);
  assign.kind == Assign::Kind::Dot ? emit_dot(emitter, assign) : emit_reduction(emitter, assign);
}

void emit_block(Emitter& emitter, const Block& block, bool ends_kernel) {
  Writer& out = emitter.out;
  ThreadPrinter& printer = emitter.printer;
  for (const Statement& statement : block) {
    // The variables of the statement before may be out of scope.
    printer.share(0, out, emitter.names);
    if (const Assign* assign = statement.assign()) {
      emit_assign(emitter, *assign);
    } else if (const auto* sync = std::get_if<Sync>(&statement)) {
      emit_sync(emitter, *sync);
    } else if (const auto* loop = std::get_if<Loop>(&statement)) {
      out.gap();
      out.open("NO_UNROLL for (i64 {0} = {1}; {0} < {2}; {0} += {3})", printer.print(loop->index),
               printer.print(loop->begin), printer.print(loop->end), loop->step);
      emit_block(emitter, loop->body, false);
      out.close();
    } else if (const If& branch = std::get<If>(statement); ends_kernel && &statement == &block.back()) {
      out.line("if ({}) return;", printer.print(simplify(!branch.condition)));
      emit_block(emitter, branch.body, true);
    } else {
      out.gap();
      out.open("if ({})", printer.print(branch.condition));
      emit_block(emitter, branch.body, false);
      out.close();
    }
  }
}

void declare_origins(Writer& out, ThreadPrinter& printer, const BlockKernel& kernel) {
  const Spread& rows = kernel.rows;
  const Spread& columns = kernel.columns;
  const Expr thread = tile_axis(kernel.thread.name(), kernel.threads(), kernel.threads());
  const Expr warp = thread / kWarpLanes;
  const Expr row =
      warp % rows.warps * rows.span() + (rows.lanes > 1 ? thread % kWarpLanes / columns.lanes : 0);
  const Expr column = warp / rows.warps * columns.span() + thread % columns.lanes * columns.run;
  for (const auto& [origin, value] : {std::pair(rows.origin, row), std::pair(columns.origin, column)}) {
    if (printer.has_used(origin))
      out.line("const int {} = {};", printer.print(origin), printer.print(simplify(value)));
  }
}

void declare_tiles(Writer& out, const BlockKernel& kernel, DType real) {
  const auto offsets = lay_out_shared(kernel).offsets;
  for (const Expr& tile : kernel.tiles) {
    const std::string name = c_name(tile.name());
    if (kernel.is_shared(tile)) {
      const auto [dtype, copies] = kernel.shared.at(tile.name());
      out.line("auto& {} = shared_tile<Tile<{}, {}, {}>{}>({});", name, element_type(dtype, real),
               rows_of(tile), capacity_of(tile.operands().back()),
               copies > 1 ? fmt::format("[{}]", copies) : "", offsets.at(tile.name()));
      continue;
    }
    if (kernel.fragments.contains(tile.name())) {
      out.line("Fragment {}[{}][{}];", name, capacity_of(tile[0]) / kernel.rows.granule(),
               capacity_of(tile[1]) / kFragment);
      continue;
    }
    std::string slots;
    for (const Expr& axis : tile.operands())
      slots += fmt::format("[{}]", (axis.same(kernel.row) ? kernel.rows : kernel.columns).slots(axis));
    out.line("{} {}{};", tile.type() == Type::Int ? "int" : "real", name, slots);
  }
}

}  // namespace

SharedLayout lay_out_shared(const BlockKernel& kernel) {
  std::multimap<int64_t, std::string, std::greater<>> by_size;
  for (const auto& [name, tile] : kernel.shared) {
    const Expr& declared = kernel.declared(symbol(name));
    const int64_t row_bytes = round_up(
        capacity_of(declared.operands().back()) * static_cast<int64_t>(size_of(tile.dtype)), kChunkBytes);
    by_size.emplace(tile.copies * rows_of(declared) * row_bytes, name);
  }
  SharedLayout layout;
  for (const auto& [bytes, name] : by_size) {
    layout.offsets[name] = round_up(layout.bytes, std::min(bytes & -bytes, kSwizzleBytes));
    layout.bytes = layout.offsets[name] + bytes;
  }
  return layout;
}

Launch emit_kernel(Writer& out, const std::string& name, const BlockKernel& kernel, const Program& program) {
  ThreadPrinter printer(program, kernel);
  Writer statements(1);
  Emitter emitter{statements, printer, program, kernel, kernel.names};
  emit_block(emitter, kernel.body, true);

  Writer body(1);
  declare_origins(body, printer, kernel);
  declare_tiles(body, kernel, program.algorithm.real_type());
  body.gap();
  Launch launch = printer.wrap(out, name, body.text() + statements.text());
  launch.shared_bytes = lay_out_shared(kernel).bytes;
  return launch;
}

}  // namespace attnc::cuda
