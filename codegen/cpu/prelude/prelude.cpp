#include "attnc/codegen/cpu/prelude/prelude.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "attnc/codegen/emit/host_prelude.h"

namespace attnc::cpu {
namespace {

constexpr std::string_view kFiles[] = {
#include "vectors.text"
    ,
#include "memory.text"
    ,
#include "math.text"
    ,
#include "tasks.text"
};

/// The pieces whose text depends on the number of lanes.
std::vector<Piece> lane_pieces(int lanes) {
  std::vector<int> numbers(lanes);
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto shuffle = [&](const std::string& name, const std::function<int(int)>& source) {
    std::vector<int> sources(lanes);
    std::ranges::transform(numbers, sources.begin(), source);
    return Piece{
        name, fmt::format(
                  "inline vreal {}(vreal a, vreal b) {{\n  return __builtin_shufflevector(a, b, {});\n}}\n\n",
                  name, fmt::join(sources, ", "))};
  };
  return {
      {"kLaneNumbers", fmt::format("constexpr vreal kLaneNumbers = {{{}}};\n\n", fmt::join(numbers, ", "))},
      {"swapped", fmt::format("template <int kDistance>\ninline vreal swapped(vreal x) {{\n"
                              "  return __builtin_shufflevector(x, x, {} ^ kDistance);\n}}\n\n",
                              fmt::join(numbers, " ^ kDistance, "))},
      shuffle("even_lanes", [](int n) { return 2 * n; }),
      shuffle("odd_lanes", [](int n) { return 2 * n + 1; }),
      shuffle("zip_low", [=](int n) { return n / 2 + n % 2 * lanes; }),
      shuffle("zip_high", [=](int n) { return (lanes + n) / 2 + n % 2 * lanes; })};
}

}  // namespace

std::string prelude_for(std::string_view code, const Isa& isa, DType real) {
  const int lanes = isa.machine(real, 1).lanes;
  Words facts(isa.features.begin(), isa.features.end());
  facts.insert({std::string(to_string(real)), std::to_string(lanes)});
  std::vector<Piece> pieces = host_pieces(kFiles, facts);
  const std::vector<Piece> shuffles = lane_pieces(lanes);
  pieces.insert(std::ranges::find(pieces, "vreal", &Piece::name) + 1, shuffles.begin(), shuffles.end());

  return fmt::format(
      "#define UNROLL _Pragma(\"GCC unroll 32\")\n\ntypedef int64_t i64;\ntypedef {} real;\nconstexpr int "
      "kLanes = {};\n\n{}",
      real == DType::F64 ? "double" : "float", lanes, used_pieces(code, pieces));
}

}  // namespace attnc::cpu
