#pragma once

#include <optional>
#include <string_view>

#include "attnc/dsl/dtype.h"

namespace attnc {

/// A matrix instruction: a sum of products of narrow operands, added to f32 results.
struct Instruction {
  /// What runs it.
  enum class Unit : uint8_t {
    Vector,     ///< a CPU's core, on vectors that it has loaded
    Warp,       ///< 32 threads, on fragments in their registers
    Warpgroup,  ///< 128 threads, in the background. Either operand may lie in shared memory, and the right
                ///< must.
  };

  std::string_view name;
  Unit unit;
  DType operand;
  /// The rows of its result, and the products in each sum.
  int64_t rows;
  int64_t depth;
  /// Whether an operand in memory may have the reduced axis outermost.
  bool transposes;
};

inline constexpr Instruction kInstructions[] = {
    {"dpbf16", Instruction::Unit::Vector, DType::BF16, 1, 2, false},
    {"mma", Instruction::Unit::Warp, DType::F16, 16, 16, true},
    {"mma", Instruction::Unit::Warp, DType::BF16, 16, 16, true},
    {"wgmma", Instruction::Unit::Warpgroup, DType::F16, 64, 16, true},
    {"wgmma", Instruction::Unit::Warpgroup, DType::BF16, 64, 16, true},
    {"wgmma", Instruction::Unit::Warpgroup, DType::F8, 64, 32, false},
};

/// Null if the unit has none for that type.
constexpr const Instruction* find_instruction(Instruction::Unit unit, std::optional<DType> operand) {
  for (const Instruction& instruction : kInstructions) {
    if (instruction.unit == unit && instruction.operand == operand) return &instruction;
  }
  return nullptr;
}

}  // namespace attnc
