#pragma once

#include <initializer_list>

#include "ptx/symbols.h"

namespace gpusim {

/// A register that takes a value which may be narrower than it is.
struct Destination {
  Row row;
  bool is_wide;
};

struct Address {
  Space space;
  Row base;
  bool is_wide;
  uint64_t offset;
};

/// Takes one statement apart. Whatever modifier or operand is left over at the end is not modelled.
class Decoder {
 public:
  Decoder(const Statement& statement, Symbols& symbols, Instruction& instruction);

  std::string_view opcode() const { return opcode_; }
  bool is_one_of(std::initializer_list<std::string_view> opcodes) const;
  Symbols& symbols() const { return symbols_; }
  Instruction& instruction() const { return instruction_; }

  bool accept(std::string_view modifier);
  void require(std::initializer_list<std::string_view> modifiers);
  void ignore(std::initializer_list<std::string_view> modifiers);
  /// Takes one of the modifiers and returns its index.
  std::optional<int> accept_one(std::initializer_list<std::string_view> modifiers);
  int require_one(std::initializer_list<std::string_view> modifiers);
  bool has_integer_type() const;
  /// Takes the first type that is left.
  Type type();
  Space space();

  size_t operands_left() const { return statement_.operands.size() - next_operand_; }
  bool has_operand() const { return operands_left() > 0; }
  const Operand& peek() const;
  const Operand& next();
  /// The next operand's items. One that is not a list counts as a list of one.
  std::vector<Operand> list();
  Row row(const Operand& operand, Type type);
  Destination destination(const Operand& operand, Type type);

  /// Each of these takes the next operand.
  Row input(Type type) { return row(next(), type); }
  Row output(Type type) { return destination(next(), type).row; }
  std::vector<Row> rows(size_t count, Type type);
  uint64_t integer();
  Address address(Space space);
  /// One that is in shared memory, though it may be given as a generic address.
  Address shared_address();

  /// Makes the instruction wait for every lane of the warp.
  void needs_whole_warp() { instruction_.members = symbols_.literal(kAllLanes); }

  /// Lets other warps run after the instruction.
  void synchronizes(Reach reach) {
    instruction_.flow = Instruction::Flow::Synchronize;
    instruction_.reach = reach;
  }

  void finish() const;
  [[noreturn]] void refuse(const std::string& detail = "") const;

 private:
  const Statement& statement_;
  Symbols& symbols_;
  Instruction& instruction_;
  std::vector<std::string_view> modifiers_;
  std::string_view opcode_;
  size_t next_operand_ = 0;
};

/// Each file in instructions/ has one of these. It returns no action for an opcode that belongs to another.
Action decode_async_copy(Decoder& decoder);
Action decode_bulk_copy(Decoder& decoder);
Action decode_compare(Decoder& decoder);
Action decode_convert(Decoder& decoder);
Action decode_integer(Decoder& decoder);
Action decode_logic(Decoder& decoder);
Action decode_mbarrier(Decoder& decoder);
Action decode_memory(Decoder& decoder);
Action decode_move(Decoder& decoder);
Action decode_floating(Decoder& decoder);
Action decode_sync(Decoder& decoder);
Action decode_tensor_core(Decoder& decoder);
Action decode_warpgroup(Decoder& decoder);

}  // namespace gpusim
