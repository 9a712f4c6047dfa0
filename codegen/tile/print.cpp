#include "attnc/codegen/tile/print.h"

#include <fmt/format.h>

#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

void print_block(std::string& text, const Block& block, const std::string& indent) {
  for (const Statement& statement : block) {
    if (const Assign* assign = statement.assign()) {
      text += indent + to_string(*assign) + "\n";
      continue;
    }
    if (const auto* loop = std::get_if<Loop>(&statement)) {
      text +=
          fmt::format("{}for {} from {} below {}{}{}\n", indent, loop->index.name(), to_string(loop->begin),
                      to_string(loop->end), loop->step == 1 ? "" : fmt::format(" by {}", loop->step),
                      loop->backwards ? ", backwards" : "");
    } else {
      text += fmt::format("{}if {}\n", indent, to_string(std::get<If>(statement).condition));
    }
    print_block(text, *statement.body(), indent + "  ");
  }
}

std::string print_kernel(const TileKernel& kernel) {
  std::string text = fmt::format("kernel {}, with the {} along the lanes\n", kernel.name,
                                 kernel.lanes == Lanes::Rows ? "rows" : "width");
  for (const GridAxis& axis : kernel.grid) {
    text += fmt::format("  task {} < {}\n", axis.index.name(), to_string(axis.extent));
  }
  Exprs axes;
  walk(kernel.body, [&](const Statement& statement) {
    if (const Assign* assign = statement.assign()) axes = unite(axes, assign->axes());
  });
  for (const Expr& axis : axes) {
    text += fmt::format("  axis {} < {}{}\n", axis.name(), to_string(axis.extent()),
                        axis.extent().is_const() ? "" : fmt::format(" <= {}", capacity_of(axis)));
  }
  print_block(text, kernel.body, "  ");
  return text;
}

}  // namespace

std::string to_string(const Assign& assign) {
  std::string value = to_string(assign.value);
  if (assign.kind != Assign::Kind::Map) {
    const bool is_max = assign.kind == Assign::Kind::Max;
    const std::string rounding =
        assign.operand_type ? fmt::format("<{}>", to_string(*assign.operand_type)) : "";
    const char* name = is_max ? "max_over" : assign.kind == Assign::Kind::Dot ? "dot" : "sum";
    value = fmt::format("{}{}({}: {})", name, rounding, to_string(assign.over), value);
    if (assign.initial.defined()) {
      value = is_max ? fmt::format("max({}, {})", to_string(assign.initial), value)
                     : fmt::format("{} + {}", to_string(assign.initial), value);
    }
  }
  return fmt::format("{} = {}", to_string(assign.target), value);
}

std::string summary(const Assign& assign) {
  const std::string axes = to_string(assign.target.free_axes());
  const char* how = assign.kind == Assign::Kind::Dot   ? "dot"
                    : assign.kind == Assign::Kind::Sum ? "sum"
                                                       : "max";
  return assign.target.name() + (axes.empty() ? "" : "(" + axes + ")") +
         (assign.over.empty() ? "" : fmt::format(": {} over {}", how, to_string(assign.over)));
}

std::string to_string(const Program& program) {
  std::string text;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role != Buffer::Role::Workspace) continue;
    text +=
        fmt::format("workspace {}: {}[{}]\n", buffer.name, to_string(buffer.dtype), to_string(buffer.shape));
  }
  for (const TileKernel& kernel : program.kernels) text += (text.empty() ? "" : "\n") + print_kernel(kernel);
  return text;
}

}  // namespace attnc
