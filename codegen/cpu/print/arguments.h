#pragma once

#include "attnc/codegen/emit/writer.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc::cpu {

/// Writes the struct Arguments, which unpacks `NAME_args` into named members and checks them.
void emit_arguments(Writer& out, const std::string& name, const Program& program);

}  // namespace attnc::cpu
