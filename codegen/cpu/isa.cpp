#include "attnc/codegen/cpu/isa.h"

#include <algorithm>

#include "attnc/dsl/spelling.h"

namespace attnc::cpu {

bool Isa::has(std::string_view feature) const {
  return std::ranges::find(features, feature) != features.end();
}

Machine Isa::machine(DType real, int cores) const {
  // A block is four broadcasts by this many vectors, and with its operands it must fit the registers.
  Machine machine{cores, vector_bytes / static_cast<int>(size_of(real)), registers >= 32 ? 4 : 3};
  if (has("avx512bf16") && real == DType::F32) machine.native_dot = DType::BF16;
  return machine;
}

const std::vector<Isa>& all_isas() {
  static const std::vector<Isa> isas = {
      {"avx512_bf16",
       64,
       32,
       {"avx2", "fma", "f16c", "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512bf16"}},
      {"avx512", 64, 32, {"avx2", "fma", "f16c", "avx512f", "avx512vl", "avx512bw", "avx512dq"}},
      {"avx2", 32, 16, {"avx2", "fma", "f16c"}},
      {"neon", 16, 32, {"neon"}},
      {"sse2", 16, 16, {}},
      {"portable512", 64, 32, {}},
  };
  return isas;
}

const Isa& find_isa(std::string_view name) {
  return entry_named("instruction set", name, all_isas(), &Isa::name);
}

}  // namespace attnc::cpu
