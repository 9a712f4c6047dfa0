#include "attnc/specs/blocks/sequences.h"

namespace attnc::specs {

Axis padded_keys(Spec& s, const Axis& b, const Expr& kv_len) {
  const auto lengths =
      s.optional_input("kv_lengths", {b}, {.types = index_types(), .domain = Domain::length(kv_len)});
  return {"j", lengths ? (*lengths)(b) : kv_len};
}

Axis packed_axis(Spec& s, const std::string& name, const std::string& offsets, const Axis& b,
                 const Expr& total) {
  return ragged(
      name, s.input(offsets, {b.extent() + 1}, {.types = index_types(), .domain = Domain::offsets(total)}),
      b);
}

}  // namespace attnc::specs
