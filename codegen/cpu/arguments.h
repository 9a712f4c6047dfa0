#pragma once

#include "attnc/codegen/tile.h"
#include "attnc/codegen/writer.h"

namespace attnc::cpu {

/// Writes the struct Arguments, which unpacks `NAME_args` into named members and checks them.
void emit_arguments(Writer& out, const std::string& name, const Program& program);

}  // namespace attnc::cpu
