#include "attnc/specs/blocks/descaled.h"

#include <string>

namespace attnc::specs {

DTypes token_types() {
  DTypes types = float_types();
  types.push_back(DType::F8);
  return types;
}

Descales::Descales(Spec& s, DType stored, const Exprs& shape, const Exprs& at)
    : result_type_(stored == DType::F8 ? DType::BF16 : stored) {
  if (stored != DType::F8) return;
  const auto declare = [&](const std::string& name) {
    const auto scale = s.optional_input(name, shape, {.types = {DType::F32}, .broadcast = true});
    return scale ? (*scale)(at) : Expr();
  };
  q_ = declare("q_scale");
  k_ = declare("k_scale");
  v_ = declare("v_scale");
}

}  // namespace attnc::specs
