#include <unordered_map>

#include "ptx/syntax.h"

namespace gpusim {
namespace {

template <class Visit>
void for_statements(Scope& scope, const Visit& visit) {
  for (Statement& statement : scope.statements) {
    visit(statement);
    for_statements(statement.scope, visit);
  }
}

}  // namespace

void drop_unused_elements(Scope& body) {
  std::unordered_map<std::string, int> mentions;
  for_statements(body, [&](const Statement& statement) {
    for (const Operand& operand : statement.operands) {
      ++mentions[operand.name];
      for (const Operand& item : operand.items) ++mentions[item.name];
    }
  });
  for_statements(body, [&](Statement& statement) {
    if (!statement.name.starts_with("ld.") || statement.operands.empty()) return;
    for (Operand& item : statement.operands[0].items) {
      if (mentions[item.name] == 1) item.name = "_";
    }
  });
}

}  // namespace gpusim
