#pragma once

#include "attnc/codegen/emit/c_printer.h"
#include "attnc/codegen/emit/launch_plan.h"
#include "attnc/codegen/emit/writer.h"

/// The generated code between a kernel's C functions and its plans.
///
/// A plan is a struct that derives from Arguments, and prints a LaunchPlan. Its first member is the split
/// count, if it has one. Its check_limits() and run(context) give a status, and its lay_out(workspace,
/// context) places its buffers from that address on and gives their size.
namespace attnc {

/// A program, and the shapes that it is for.
struct Case {
  Program program;
  /// A condition on the run-time dimensions. The last case serves whatever is left, so its own is ignored.
  Expr when = true;
};

struct PlanText {
  std::string host;
  /// The kernels that it launches, on a target where they stand apart from it.
  std::string device;

  bool operator==(const PlanText&) const = default;
};

/// Gives the text of a program as the plan of the given name.
using PlanEmitter = std::function<PlanText(const std::string& plan, const Program& program)>;

/// Writes each distinct plan, then the function `dispatch`, which checks a call and runs its case's plan.
/// Cases share a plan only if all of their text is the same. Gives the plans' text for the device.
std::string emit_dispatch(Writer& out, const std::string& name, const std::vector<Case>& cases,
                          const PlanEmitter& emit_plan);

/// Writes a plan's members for the split count and the buffers in the workspace.
void emit_plan_members(Writer& out, const LaunchPlan& plan, const Program& program);

/// Writes check_limits, and opens lay_out with the statements that place the buffers. The target ends it.
void open_layout(Writer& out, CPrinter& printer, const LaunchPlan& plan, const Program& program);

/// Writes `NAME` and `NAME_workspace_size`. `cpu_fits` is a condition without which `dispatch` may not run.
void emit_entry_points(Writer& out, const std::string& name, std::string_view cpu_fits = {});

}  // namespace attnc
