#include "attnc/codegen/cuda/prelude/prelude.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "attnc/codegen/cuda/block.h"
#include "attnc/codegen/emit/prelude.h"

namespace attnc::cuda {
namespace {

constexpr std::string_view kFiles[] = {
#include "numbers.text"
    ,
#include "accesses.text"
    ,
#include "threads.text"
    ,
#include "matrices.text"
    ,
#include "hopper.text"
    ,
#include "bytes.text"
    ,
#include "nibbles.text"
};

std::string warpgroup_name(const Instruction& instruction, int64_t columns) {
  return fmt::format("Wgmma{}_{}", columns, to_string(instruction.operand));
}

/// A warpgroup's instruction for a result of `columns` columns. It names every register of that result.
Piece warpgroup_piece(const Instruction& instruction, int64_t columns) {
  const std::string_view operand = instruction.operand == DType::F8 ? "e4m3" : to_string(instruction.operand);
  const int64_t count = columns / 2;
  std::vector<std::string> numbers;
  std::vector<std::string> registers;
  for (int64_t n = 0; n < count; ++n) {
    numbers.push_back(fmt::format("%{}", n));
    registers.push_back(
        fmt::format("\"+f\"(d[2 * strip{}][{}])", n / 2 % 2 == 0 ? "" : " + 1", n / 4 * 2 + n % 2));
  }
  const auto rows = [](const std::vector<std::string>& items, size_t length, std::string_view between) {
    std::string text;
    for (size_t n = 0; n < items.size(); ++n)
      text += fmt::format("{}{}", n == 0 ? "" : n % length == 0 ? between : ", ", items[n]);
    return text;
  };
  const auto overload = [&](std::string_view type, const std::string& left, const std::string& flags,
                            std::string_view inputs) {
    return fmt::format(
        "  template <typename Result>\n"
        "  DEVICE static void multiply(Result& d, int strip, {0} a, u64 b, int adds) {{\n"
        "    asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, %{2}, 0; \"\n"
        "        \"wgmma.mma_async.sync.aligned.m64n{1}k{10}.f32.{7}.{7} \"\n"
        "        \"{{{3}}}, \"\n"
        "        \"{4}, %{5}, adds, 1, 1{6}; }}\"\n"
        "        : {8}\n"
        "        : \"r\"(adds), \"l\"(b), \"n\"(kLeftTransposed), \"n\"(kTransposed), {9});\n"
        "  }}\n",
        type, columns, count, rows(numbers, 16, ", \"\n        \""), left, count + 1,
        instruction.transposes ? flags : "", operand, rows(registers, 4, ",\n          "), inputs,
        instruction.depth);
  };
  const std::string name = warpgroup_name(instruction, columns);
  return {
      name,
      fmt::format("template <int kLeftTransposed, int kTransposed>\nstruct {} {{\n{}\n{}}};\n\n", name,
                  overload("u64", fmt::format("%{}", count + 4),
                           fmt::format(", %{}, %{}", count + 2, count + 3), R"("l"(a))"),
                  overload(fmt::format("const Fragment<{}>&", to_string(instruction.operand)),
                           fmt::format("{{%{}, %{}, %{}, %{}}}", count + 4, count + 5, count + 6, count + 7),
                           fmt::format(", %{}", count + 3),
                           R"("r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]))"))};
}

}  // namespace

std::string prelude_for(std::string_view code, const Algorithm& algorithm, const Arch& arch) {
  const DType real = algorithm.real_type();
  Words facts = {std::string(to_string(real))};
  for (const Arch& older : all_archs()) {
    if (older.capability <= arch.capability) facts.insert(older.name);
  }
  std::vector<Piece> pieces = pieces_of(kFiles, facts);
  for (const Instruction& instruction : kInstructions) {
    if (instruction.unit != Instruction::Unit::Warpgroup) continue;
    for (int64_t columns = kFragment; columns <= kWarpgroupColumns; columns += kFragment) {
      if (code.find(warpgroup_name(instruction, columns)) != std::string_view::npos)
        pieces.push_back(warpgroup_piece(instruction, columns));
    }
  }
  return fmt::format("typedef long long i64;\ntypedef {} real;\n\n{}",
                     real == DType::F64 ? "double" : "float", used_pieces(code, pieces));
}

}  // namespace attnc::cuda
