#include "attnc/codegen/cpu/prelude/prelude.h"

#include <fmt/format.h>

#include <algorithm>

#include <functional>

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
  const auto list = [&](const std::function<int(int)>& entry) {
    std::string text;
    for (int n = 0; n < lanes; ++n) text += fmt::format("{}{}", n == 0 ? "" : ", ", entry(n));
    return text;
  };
  const auto shuffle = [&](const std::string& name, const std::function<int(int)>& source) {
    return Piece{
        name, fmt::format(
                  "inline vreal {}(vreal a, vreal b) {{\n  return __builtin_shufflevector(a, b, {});\n}}\n\n",
                  name, list(source))};
  };
  return {{"kLaneNumbers",
           fmt::format("constexpr vreal kLaneNumbers = {{{}}};\n\n", list([](int n) { return n; }))},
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
