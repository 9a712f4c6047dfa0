#pragma once

#include "attnc/codegen/emit/c_printer.h"
#include "attnc/codegen/emit/writer.h"
#include "attnc/codegen/tile/ir.h"

/// The parts of the generated struct Arguments that all targets share. Its first member is `args`, the
/// caller's `NAME_args`. None of them reads a tensor's elements.
namespace attnc {

/// The spec's requirements, after those that hold for every spec. ATTNC_BAD_OPTION counts them.
std::vector<Requirement> requirements_of(const Algorithm& algorithm);

/// Says what ATTNC_BAD_VALUES means for an input that has a domain.
std::string explain_bad_values(const InputDecl& input);

/// Writes a member for each run-time dimension and parameter.
void emit_scalars(Writer& out, CPrinter& printer, const Program& program);

/// Writes the function check_shapes, which checks types, shapes, layouts and requirements.
void emit_shape_checks(Writer& out, CPrinter& printer, const Program& program);

/// Writes statements that refuse null addresses. They are apart from the shape checks, so that a caller can
/// size a workspace before it has any tensor.
void emit_null_checks(Writer& out, CPrinter& printer, const Program& program);

/// Writes `NAME_error`, which explains each status. `first` is a statement for a target's own statuses, and
/// `mapped` has the tensors that are reached through tensor maps.
void emit_error_function(Writer& out, const std::string& name, const Program& program,
                         std::string_view first = {}, const NameSet& mapped = {});

}  // namespace attnc
