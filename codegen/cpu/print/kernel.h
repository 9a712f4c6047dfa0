#pragma once

#include "attnc/codegen/cpu/isa.h"
#include "attnc/codegen/emit/writer.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc::cpu {

/// Writes a program as the struct `name`, which derives from Arguments, lays out a workspace, and runs each
/// kernel's tasks.
void emit_program(Writer& out, const std::string& name, Program program, const Isa& isa);

}  // namespace attnc::cpu
