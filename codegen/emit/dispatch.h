#pragma once

#include "attnc/codegen/emit/c_printer.h"
#include "attnc/codegen/emit/writer.h"
#include "attnc/codegen/tile/ir.h"

/// The generated code between a kernel's C functions and its plans.
///
/// A plan is a struct that derives from Arguments. Its first member is the split count, if it has one. Its
/// lay_out(workspace, context) takes its share of the workspace, and its run(context) gives a status.
namespace attnc {

/// A program, and the shapes that it is for.
struct Case {
  Program program;
  /// A condition on the run-time dimensions. The last case serves whatever is left, so its own is ignored.
  Expr when = true;
};

/// Writes a program as the plan of the given name.
using PlanEmitter = std::function<void(const std::string& plan, const Program& program)>;

/// Writes each distinct plan, then the function `dispatch`, which checks a call and runs its case's plan.
void emit_dispatch(Writer& out, const std::string& name, const std::vector<Case>& cases,
                   const PlanEmitter& emit_plan);

/// Writes a plan's members for the split count and the buffers in the workspace.
void emit_plan_members(Writer& out, const Program& program);

/// Writes the statements of lay_out that place those buffers.
void emit_workspace_buffers(Writer& out, CPrinter& printer, const Program& program);

/// Writes `NAME` and `NAME_workspace_size`. `cpu_fits` is a condition without which `dispatch` may not run.
void emit_entry_points(Writer& out, const std::string& name, std::string_view cpu_fits = {});

}  // namespace attnc
