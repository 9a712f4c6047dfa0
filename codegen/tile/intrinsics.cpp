#include "attnc/codegen/tile/intrinsics.h"

#include <string_view>
#include <utility>

namespace attnc {
namespace {

constexpr std::string_view kIntrinsicNames[] = {
    "fused_decay",  "fused_excess", "fused_rescaling", "pair",           "pair_at",       "nibbles_at",
    "find_run",     "find_step",    "larger",          "quick_exp",      "quick_tanh",    "any_differs",
    "sum_of_lanes", "quotient",     "buffer_to_fill",  "buffer_to_read", "of_first_lane", "draw_task",
    "power_below",  "nibble",       "sum_of_runs",     "run_at",         "any_entry"};

std::string_view name_of(Intrinsic which) { return kIntrinsicNames[static_cast<size_t>(which)]; }

}  // namespace

Expr intrinsic(Intrinsic which, Exprs operands, Type type) {
  return Expr::make(Op::Intrinsic, type, std::move(operands), std::string(name_of(which)));
}

bool is_intrinsic(const Expr& e, Intrinsic which) {
  return e.op() == Op::Intrinsic && e.name() == name_of(which);
}

Expr bound_by(const Expr& e) {
  using enum Intrinsic;
  for (const Intrinsic binder : {FindRun, FindStep, SumOfRuns, RunAt, AnyEntry}) {
    if (is_intrinsic(e, binder)) return e[0];
  }
  return {};
}

}  // namespace attnc
