#include "attnc/specs/blocks/heads.h"

namespace attnc::specs {

Heads Heads::declare(Spec& s, bool single) { return declare(s, single, std::identity()); }

Heads Heads::declare(Spec& s, bool single, const std::function<Expr(const Expr&)>& usual_value_dim) {
  const Expr heads = single ? 1 : s.comptime("heads", 8);
  const Expr kv_heads = single ? 1 : s.comptime("kv_heads", heads);
  const Expr key_dim = s.comptime("key_dim", 64);
  const Expr value_dim = s.comptime("value_dim", usual_value_dim(key_dim));
  if (!single) s.require(kv_heads >= 1 && heads % kv_heads == 0, "'kv_heads' must divide 'heads'");
  return {{"h", heads}, {"g", kv_heads}, {"d", key_dim}, {"e", value_dim}};
}

}  // namespace attnc::specs
