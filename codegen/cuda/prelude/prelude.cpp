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
};

/// The warpgroup's instruction for a result of `columns` columns. It names every register of that result.
Piece warpgroup_piece(int64_t columns) {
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
  const auto overload = [&](std::string_view type, const std::string& left, std::string_view flags,
                            std::string_view inputs) {
    return fmt::format(
        "  template <typename Result>\n"
        "  DEVICE static void multiply(Result& d, int strip, {0} a, u64 b, int adds) {{\n"
        "    asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, %{2}, 0; \"\n"
        "        \"wgmma.mma_async.sync.aligned.m64n{1}k16.f32.\" HALF \".\" HALF \" \"\n"
        "        \"{{{3}}}, \"\n"
        "        \"{4}, %{5}, adds, 1, 1, {6}%{7}; }}\"\n"
        "        : {8}\n"
        "        : \"r\"(adds), \"l\"(b), \"n\"(kTransposed), {9});\n"
        "  }}\n",
        type, columns, count, rows(numbers, 16, ", \"\n        \""), left, count + 1, flags, count + 2,
        rows(registers, 4, ",\n          "), inputs);
  };
  const std::string name = fmt::format("Wgmma{}", columns);
  return {
      name,
      fmt::format("template <int kTransposed>\nstruct {} {{\n{}\n{}}};\n\n", name,
                  overload("u64", fmt::format("%{}", count + 3), "0, ", R"("l"(a))"),
                  overload("const Fragment&",
                           fmt::format("{{%{}, %{}, %{}, %{}}}", count + 3, count + 4, count + 5, count + 6),
                           "", R"("r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]))"))};
}

}  // namespace

std::string prelude_for(std::string_view code, const Algorithm& algorithm, const Arch& arch) {
  const DType real = algorithm.real_type();
  Words facts = {std::string(to_string(real))};
  if (const std::optional<DType> half = arch.machine(algorithm, 1).native_dot)
    facts.emplace(to_string(*half));
  for (const Arch& older : all_archs()) {
    if (older.capability <= arch.capability) facts.insert(older.name);
  }
  std::vector<Piece> pieces = pieces_of(kFiles, facts);
  for (int64_t columns = kFragment; arch.has_warpgroups() && columns <= kWarpgroupColumns;
       columns += kFragment)
    pieces.push_back(warpgroup_piece(columns));
  return fmt::format("typedef long long i64;\ntypedef {} real;\n\n{}",
                     real == DType::F64 ? "double" : "float", used_pieces(code, pieces));
}

}  // namespace attnc::cuda
