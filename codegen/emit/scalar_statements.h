#pragma once

#include "attnc/codegen/emit/c_printer.h"
#include "attnc/codegen/tile/statements.h"

namespace attnc {

/// Prints an assignment of a scalar kernel, which is the same on every target.
inline void emit_scalar(Writer& out, CPrinter& printer, const Statement& statement) {
  const std::string target = printer.print(statement.assign()->target);
  const std::string value = printer.print(statement.assign()->value);
  if (const auto* claim = statement.as<Claim>())
    return out.line("const i64 {} = claim(&{}, {});", printer.print(claim->before), target, value);
  out.line("{}{} = {};", statement.is<Let>() ? "const i64 " : "", target, value);
}

}  // namespace attnc
