#include "ptx/decoder.h"

#include <algorithm>

namespace gpusim {

Decoder::Decoder(const Statement& statement, Symbols& symbols, Instruction& instruction)
    : statement_(statement),
      symbols_(symbols),
      instruction_(instruction),
      modifiers_(split(statement.name, '.')),
      opcode_(modifiers_[0]) {
  modifiers_.erase(modifiers_.begin());
}

bool Decoder::is_one_of(std::initializer_list<std::string_view> opcodes) const {
  return std::ranges::find(opcodes, opcode_) != opcodes.end();
}

bool Decoder::accept(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

void Decoder::require(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) {
    if (!accept(modifier)) refuse("it lacks ." + std::string(modifier));
  }
}

void Decoder::ignore(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) accept(modifier);
}

std::optional<int> Decoder::accept_one(std::initializer_list<std::string_view> modifiers) {
  for (size_t i = 0; i < modifiers.size(); ++i) {
    if (accept(modifiers.begin()[i])) return i;
  }
  return std::nullopt;
}

int Decoder::require_one(std::initializer_list<std::string_view> modifiers) {
  const std::optional<int> index = accept_one(modifiers);
  if (!index) refuse();
  return *index;
}

bool Decoder::has_integer_type() const {
  return std::ranges::any_of(modifiers_, [](std::string_view modifier) {
    const std::optional<Type> type = find_type(modifier);
    return type && type->is_integer();
  });
}

Type Decoder::type() {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    if (const std::optional<Type> type = find_type(*modifier)) {
      modifiers_.erase(modifier);
      return *type;
    }
  }
  refuse("its type");
}

Space Decoder::space() {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    if (const std::optional<Space> space = find_space(*modifier)) {
      modifiers_.erase(modifier);
      return *space;
    }
  }
  return Space::Generic;
}

const Operand& Decoder::peek() const {
  if (!has_operand()) refuse("too few operands");
  return statement_.operands[next_operand_];
}

const Operand& Decoder::next() {
  const Operand& operand = peek();
  ++next_operand_;
  return operand;
}

std::vector<Operand> Decoder::list() {
  const Operand& operand = next();
  return operand.kind == Operand::List ? operand.items : std::vector{operand};
}

Row Decoder::row(const Operand& operand, Type type) {
  switch (operand.kind) {
    case Operand::Name: {
      const Symbols::Symbol symbol = symbols_.find(operand.name, statement_.line);
      if (operand.value != 0) refuse("an offset from " + operand.name);
      if (symbol.bytes < type.bytes()) refuse(operand.name + " is too narrow");
      if (symbol.space == Space::Register) instruction_.registers.push_back(symbol.row);
      return symbol.row;
    }
    case Operand::Integer:
      if (type == kPredicate || statement_.name.ends_with(".pred"))
        return symbols_.literal(operand.value != 0 ? kAllLanes : 0);
      if (type.is_real() && operand.value != 0) refuse("an integer in place of a real number");
      return symbols_.literal(operand.value);
    case Operand::Single:
      if (type.bytes() != 4) refuse("a literal of another width");
      return symbols_.literal(operand.value);
    case Operand::Double:
      if (type.bytes() != 8) refuse("a literal of another width");
      return symbols_.literal(operand.value);
    default:
      if (operand.items.size() != 1) refuse("a list or an address in place of a value");
      return row(operand.items[0], type);
  }
}

Destination Decoder::destination(const Operand& operand, Type type) {
  if (operand.name == "_") return {symbols_.sink(), true};
  const Symbols::Symbol symbol = symbols_.find(operand.name, statement_.line);
  if (symbol.space != Space::Register) refuse(operand.name + " is not a register");
  return {row(operand, type), symbol.bytes == 8};
}

std::vector<Row> Decoder::rows(size_t count, Type type) {
  std::vector<Row> result;
  for (const Operand& item : list()) result.push_back(row(item, type));
  if (result.size() != count) refuse("expected " + std::to_string(count) + " registers");
  return result;
}

uint64_t Decoder::integer() {
  if (peek().kind != Operand::Integer) refuse("expected a literal");
  return next().value;
}

Address Decoder::address(Space space) {
  const Operand& operand = next();
  if (operand.kind != Operand::Address) refuse("expected an address");
  if (operand.name.empty()) return {space, symbols_.literal(0), true, operand.value};
  const Symbols::Symbol symbol = symbols_.find(operand.name, statement_.line);
  if (symbol.space == Space::Register) instruction_.registers.push_back(symbol.row);
  return {symbol.space == Space::Register ? space : symbol.space, symbol.row, symbol.bytes == 8,
          operand.value};
}

Address Decoder::shared_address() {
  Address result = address(space());
  if (result.space != Space::Shared && result.space != Space::Generic) refuse("its space");
  // The low half of a generic address is the offset in its window.
  result.is_wide = false;
  return result;
}

void Decoder::finish() const {
  if (!modifiers_.empty()) refuse("the modifier ." + std::string(modifiers_[0]));
  if (has_operand()) refuse("too many operands");
}

void Decoder::refuse(const std::string& detail) const {
  throw PtxError(statement_.line,
                 statement_.name + " is not modelled" + (detail.empty() ? "" : ": " + detail));
}

}  // namespace gpusim
