#include "attnc/specs/blocks/recurrent_batch.h"

#include <utility>

namespace attnc::specs {
namespace {

Axis time_of(Spec& s, const Axis& b, const Expr& length) {
  const auto offsets = s.optional_input("offsets", {b.extent() + 1},
                                        {.types = index_types(), .domain = Domain::offsets(length)});
  return offsets ? ragged("t", *offsets, b) : Axis("t", length);
}

}  // namespace

RecurrentBatch::Extents RecurrentBatch::Extents::declare(Spec& s) {
  const Axis b("b", s.dim("batch", s.has("offsets") ? 4 : 1));
  return {b, s.dim("q_len", 256), s.has("offsets") ? 1 : b.extent()};
}

RecurrentBatch::RecurrentBatch(const Axis& b, const Axis& t)
    : extents{b, t.extent(), b.extent()}, is_packed(false), b(b), t(t), pool_size_(b.extent()) {}

RecurrentBatch::RecurrentBatch(Spec& s, const Extents& extents)
    : extents(extents),
      is_packed(s.has("offsets")),
      b(extents.b),
      t(time_of(s, b, extents.length)),
      pool_size_(s.has("slots") ? s.dim("pool_size", 2 * b.extent()) : b.extent()) {
  if (const auto slots =
          s.optional_input("slots", {b}, {.types = index_types(), .domain = Domain::slots(pool_size_)}))
    slot_ = (*slots)(b);
}

std::optional<Input> RecurrentBatch::state(Spec& s, const std::string& name, Exprs axes,
                                           const InputTraits& traits) const {
  axes.insert(axes.begin(), pool_size_);
  return slot_.defined() ? s.input(name, axes, traits) : s.optional_input(name, axes, traits);
}

void RecurrentBatch::keep(Spec& s, const std::string& name, const std::optional<Input>& state, DType dtype,
                          Exprs axes, const Expr& value) const {
  axes.insert(axes.begin(), place());
  const Func next = slot_.defined() ? s.update("next_" + name, state.value())
                                    : s.output("next_" + name, dtype, axes).overwrites(name);
  next(std::move(axes)) = value;
}

}  // namespace attnc::specs
