#include <fmt/format.h>

#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/print/statements.h"
#include "attnc/codegen/cuda/resources.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

void declare_rings(Writer& out, const BlockKernel& kernel) {
  if (kernel.rings.empty()) return;
  const auto offsets = lay_out_shared(kernel).offsets;
  for (const Ring& ring : kernel.rings)
    out.line("Ring<{}, {}> {};", ring.buffers, offsets.at(ring.name), c_name(ring.name));
  if (any_statement(If{true, kernel.body}, [](const Statement& statement) { return statement.is<Turn>(); }))
    out.line("Turns turns;");
  out.open("if (threadIdx.x == 0)");
  for (const Ring& ring : kernel.rings)
    out.line("{}.set_up({}, {});", c_name(ring.name), ring.writers, ring.readers);
  out.close();
  out.line("barrier<true>();");
}

void emit_handover(Emitter& emitter, const Handover& handover) {
  Writer& out = emitter.out;
  const Ring& ring = *std::ranges::find(emitter.kernel.rings, handover.ring, &Ring::name);
  const std::string name = c_name(ring.name);
  const bool writer_fences = ring.needs_fence && ring.writer != Part::Producer;
  switch (handover.kind) {
    case Handover::Kind::Acquire: return out.line("{}.acquire();", name);
    case Handover::Kind::Commit:
      if (ring.has_async_copies) out.line("{}.track_copies();", name);
      if (writer_fences) out.line("fence_shared();");
      return out.line("{}.commit();", name);
    case Handover::Kind::Wait:
      out.line("{}.wait();", name);
      if (ring.needs_fence && !writer_fences) out.line("fence_shared();");
      return;
    case Handover::Kind::Release:
      if (ring.fences_reads) out.line("fence_shared();");
      return out.line("{}.release();", name);
    case Handover::Kind::Skip: return out.line("{}.skip();", name);
  }
}

void emit_turn(Emitter& emitter, const Turn& turn) {
  ThreadPrinter& printer = emitter.printer;
  const std::string own = fmt::format("{} + {}, {}", printer.print(turn.words), printer.print(turn.first),
                                      printer.print(turn.rank));
  if (!turn.step.defined()) return emitter.out.line("turns.leave({});", own);
  emitter.out.line("turns.take({}, {});", own, printer.print(turn.step));
}

void emit_bulk_copy(Emitter& emitter, const Copy& copy) {
  const BlockKernel& kernel = emitter.kernel;
  ThreadPrinter& printer = emitter.printer;
  const TensorMap& map = *std::ranges::find(kernel.tensor_maps, copy.map, &TensorMap::name);
  const Expr& tile = tile_in(copy);
  const bool is_packed = copy.corner.size() > 3;
  const int64_t rows = map.box[1] * (is_packed ? map.box[2] : 1);
  const int64_t boxes = rows_of(kernel.tile_of(tile)) / rows;
  const bool loads = copy.value.op() == Op::Load;
  // Each of the courier's warps works alone.
  const Expr lane = loads ? kernel.thread : kernel.thread % kWarpLanes;
  const std::string box =
      fmt::format("{}, {}, {}, {}, {}, {}", printer.tile(tile), printer.print(boxes > 1 ? lane * rows : 0),
                  printer.print(symbol(map.name)), printer.print(copy.corner[0]),
                  printer.print(copy.corner.end()[-2]), printer.print(copy.corner.back()));
  emitter.out.open("if ({})", printer.print(lane < boxes));
  if (loads) {
    emitter.out.line("load_box<{}, {}>({}, {});", rows, is_packed, box, c_name(copy.ring));
  } else if (copy.adds.is(false)) {
    emitter.out.line("store_box<{}>({});", is_packed, box);
  } else {
    emitter.out.line("add_box({}, {});", box, printer.print(copy.adds));
  }
  emitter.out.close();
}

}  // namespace attnc::cuda
