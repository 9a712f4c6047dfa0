#include "attnc/codegen/cuda/print/kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/print/statements.h"
#include "attnc/codegen/cuda/resources.h"
#include "attnc/codegen/cuda/steps.h"
#include "attnc/codegen/emit/scalar_statements.h"
#include "attnc/codegen/tile/print.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Most positions are 64-bit, but a count within a tile is not, which keeps the tests against it cheap.
std::string_view scalar_type(const Statement& statement) {
  const Assign& let = *statement.assign();
  if (let.target.type() != Type::Int) return let.target.type() == Type::Real ? "real" : "bool";
  return statement.is<Let>() && range_of(let.target).low >= 0 && range_of(let.value).high < 0x1p16 ? "int"
                                                                                                   : "i64";
}

void emit_sync(Emitter& emitter, const Sync& sync) {
  Writer& out = emitter.out;
  switch (sync.kind) {
    case Sync::Kind::Barrier:
      if (emitter.kernel.strategy.has_roles) return out.line("role_barrier<{}>();", emitter.threads);
      return out.line("barrier<{}>();", emitter.kernel.has_warpgroup_dots);
    case Sync::Kind::Exchange: return out.line("barrier<false>();");
    case Sync::Kind::Meeting: return out.line("role_meeting<{}>();", emitter.threads);
    case Sync::Kind::Commit: return out.line("commit_copies();");
    case Sync::Kind::AwaitCopies:
      return sync.pending ? out.line("await_copies<{}>();", *sync.pending) : out.line("await_all_copies();");
    case Sync::Kind::AwaitDot:
      return out.line("await_dot<{}>({});", sync.pending.value_or(0), c_name(sync.subject.name()));
    case Sync::Kind::AwaitReads: return out.line("await_bulk_reads();");
    case Sync::Kind::AwaitWrites: return out.line("await_bulk_writes();");
    case Sync::Kind::StartNext: return out.line("start_next_kernel();");
    case Sync::Kind::AwaitKernel: return out.line("await_kernel();");
  }
}

void emit_assign(Emitter& emitter, const Statement& statement) {
  Writer& out = emitter.out;
  if (emitter.kernel.lane.defined()) return emit_scalar(out, emitter.printer, statement);
  const Assign& assign = *statement.assign();
  const std::string name = c_name(assign.target.name());
  if (statement.is<Let>()) {
    emitter.printer.share(assign.value, out, emitter.names);
    return out.line("const {} {} = {};", scalar_type(statement), name, emitter.printer.print(assign.value));
  }
  if (!statement.axes().empty()) {
    out.gap();
    out.line("// {}", summary(statement));
  }
  if (assign.target.op() == Op::Symbol) out.line("{} {};", scalar_type(statement), name);
  if (const auto* dot = statement.as<Dot>()) return emit_dot(emitter, *dot);
  if (const auto* reduction = statement.as<Reduce>()) return emit_reduction(emitter, *reduction);
  if (const auto* copy = statement.as<Copy>()) return emit_copy(emitter, *copy);
  emit_map(emitter, std::get<Map>(statement));
}

void emit_block(Emitter& emitter, const Block& block, bool ends_kernel);

void emit_role(Emitter emitter, const Role& role) {
  Writer& out = emitter.out;
  emitter.threads = role.warps * kWarpLanes;
  out.gap();
  out.open("if (warp_index() / {} == {})", role.warps, role.first_warp / role.warps);
  out.line("// The {}.", role.name);
  if (role.registers > 0) out.line("keep_registers<{}>();", role.registers);
  if (role.first_warp > 0)
    out.line("const int {} = threadIdx.x % {};", emitter.printer.print(emitter.kernel.thread),
             emitter.threads);
  emit_block(emitter, role.body, false);
  out.line("return;");
  out.close();
}

void emit_block(Emitter& emitter, const Block& block, bool ends_kernel) {
  Writer& out = emitter.out;
  ThreadPrinter& printer = emitter.printer;
  for (const Statement& statement : block) {
    // The variables of the statement before may be out of scope.
    printer.share(0, out, emitter.names);
    if (statement.is<Assign>()) {
      emit_assign(emitter, statement);
    } else if (const auto* sync = std::get_if<Sync>(&statement)) {
      emit_sync(emitter, *sync);
    } else if (const auto* handover = statement.as<Handover>()) {
      emit_handover(emitter, *handover);
    } else if (const auto* turn = statement.as<Turn>()) {
      emit_turn(emitter, *turn);
    } else if (const auto* role = statement.as<Role>()) {
      emit_role(emitter, *role);
    } else if (const auto* repeat = statement.as<While>()) {
      out.gap();
      out.open("NO_UNROLL while ({})", printer.print(repeat->condition));
      emit_block(emitter, repeat->body, false);
      out.close();
    } else if (const auto* loop = std::get_if<Loop>(&statement)) {
      out.gap();
      const Steps steps(*loop);
      out.open("NO_UNROLL for (i64 {0} = {1}; {2}; {0} = {3})", printer.print(loop->index),
               printer.print(steps.first()), printer.print(steps.has(loop->index)),
               printer.print(steps.after(loop->index)));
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

void declare_tiles(Writer& out, const BlockKernel& kernel) {
  const auto offsets = lay_out_shared(kernel).offsets;
  for (const Tile& tile : kernel.tiles) {
    const std::string name = c_name(tile.name());
    const std::string_view type = element_type(tile.dtype, kernel.real);
    const Exprs& axes = tile.axes();
    if (tile.space == Space::Shared) {
      out.line("auto& {} = shared_tile<Tile<{}, {}, {}>{}>({});", name, type, rows_of(tile),
               capacity_of(axes.back()), tile.buffers > 1 ? fmt::format("[{}]", tile.buffers) : "",
               offsets.at(tile.name()));
    } else if (tile.layout == Layout::Squares) {
      out.line("{} {}[2][{}];", type, name, square_length(tile.element, kernel) / 4);
    } else if (tile.layout == Layout::Fragments) {
      out.line("Fragment<{}> {}[{}][{}];", type, name, capacity_of(axes[0]) / kernel.rows.granule(),
               capacity_of(axes[1]) * size_of(tile.dtype) / (2 * kFragment));
    } else {
      std::string slots;
      for (const Expr& axis : axes)
        slots += fmt::format("[{}]", (axis.same(kernel.row) ? kernel.rows : kernel.columns).slots(axis));
      out.line("{} {}{};", type, name, slots);
    }
  }
}

}  // namespace

std::string print_body(ThreadPrinter& printer, const BlockKernel& kernel, const Program& program,
                       size_t depth) {
  Writer statements(depth);
  Emitter emitter{statements, printer, program, kernel, kernel.names};
  emit_block(emitter, kernel.body, true);

  Writer body(depth);
  declare_origins(body, printer, kernel);
  declare_tiles(body, kernel);
  declare_rings(body, kernel);
  body.gap();
  return body.text() + statements.text();
}

Launch emit_kernel(Writer& out, const std::string& name, const BlockKernel& kernel, const Program& program,
                   const std::optional<Guests>& guests) {
  ThreadPrinter printer(program, kernel);
  std::string body = print_body(printer, kernel, program, 1);
  std::vector<Parameter> extra;
  if (guests) {
    body = guests->text + body;
    printer.used().insert(guests->used.begin(), guests->used.end());
    extra.push_back({Parameter::Kind::Status});
  }
  Launch launch = printer.wrap(out, name, body, std::move(extra));
  if (guests) launch.blocks = guests->blocks;
  launch.overlaps = awaits_kernel(kernel);
  launch.shared_bytes = lay_out_shared(kernel).bytes;
  return launch;
}

}  // namespace attnc::cuda
