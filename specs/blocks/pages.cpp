#include "attnc/specs/blocks/pages.h"

#include "attnc/dsl/error.h"
#include "attnc/specs/blocks/sequences.h"

namespace attnc::specs {

DTypes page_types() {
  DTypes types = float_types();
  types.insert(types.end(), {DType::I8, DType::F8, DType::E5M2});
  return types;
}

PageFormat::PageFormat(Spec& s) : bits_(s.choice("page_bits", {"auto", "4", "8"})) {}

Expr PageFormat::stored_width(Spec& s, const Axis& axis) const {
  if (!has_nibbles()) return axis.extent();
  s.require(axis.extent() % kNibblesPerScale == 0,
            "with 4-bit pages, the width of a head must be a multiple of 32");
  return axis.extent() / 2;
}

Input PageFormat::pages(Spec& s, const std::string& name, Exprs rows, const Expr& width) const {
  const DTypes types = has_nibbles()  ? DTypes{DType::I8}
                       : bits_ == "8" ? DTypes{DType::F8, DType::E5M2, DType::I8}
                                      : page_types();
  rows.push_back(width);
  return s.input(name + "_pages", rows, {.types = types});
}

std::optional<Input> page_scale(Spec& s, const std::string& name, DType dtype, const Exprs& rows,
                                const InputTraits& traits) {
  if (size_of(dtype) == 1) return s.input(name + "_scale", rows, traits);
  if (s.optional_input(name + "_scale", rows, traits))
    refuse("'{0}_scale' is for i8 and fp8 pages, but '{0}_pages' has the type {1}", name, to_string(dtype));
  return std::nullopt;
}

// No tensor has q_len or kv_len: they size the examples, per sequence.
PagedBatch::PagedBatch(Spec& s, const Heads& axes, int64_t q_len, int64_t kv_len)
    : b("b", s.dim("batch", 4)),
      heads(axes),
      page_size(s.comptime("page_size", 16)),
      total_q(s.dim("total_q", b.extent() * s.dim("q_len", q_len))),
      entry("entry", s.dim("table_width", ceil_div(s.dim("kv_len", kv_len), page_size))),
      pages(s.dim("pages", b.extent() * entry.extent())),
      q(s.input("q", {total_q, heads.h, heads.d})),
      i(packed_axis(s, "i", "q_offsets", b, total_q)),
      j("j", s.input("kv_lengths", {b},
                     {.types = index_types(), .domain = Domain::length(entry.extent() * page_size)})(b)),
      scores(s, heads, i, j),
      table_(declare_table(s)) {
  s.require(page_size >= 1, "'page_size' must be at least 1");
}

/// Servers free the pages that a window has left behind, so only those with a visible key must be valid.
Input PagedBatch::declare_table(Spec& s) const {
  const Expr first = max(scores.first_key(0), entry * page_size);
  const Expr last = min(scores.last_key(i.extent() - 1), min(j.extent(), (entry + 1) * page_size) - 1);
  const Domain valid = Domain::index(pages).only({b, entry}, i.extent() > 0 && first <= last);
  return s.input("page_table", {b, entry}, {.types = index_types(), .domain = valid});
}

PagedBatch::Pool PagedBatch::pool(Spec& s, const std::string& name, const Exprs& shape) const {
  return pool(s, name, shape, {});
}

PagedBatch::Pool PagedBatch::pool(Spec& s, const std::string& name, const Exprs& shape,
                                  const PageFormat& format) const {
  const auto after = [](Exprs first, const Exprs& rest) {
    first.insert(first.end(), rest.begin(), rest.end());
    return first;
  };
  const Exprs rows = after({pages, page_size}, {shape.begin(), shape.end() - 1});
  const Input stored = format.pages(s, name, rows, shape.back());
  const bool has_nibbles = format.has_nibbles();
  const auto scale = page_scale(s, name, stored.dtype(),
                                has_nibbles ? after(rows, {shape.back() / (kNibblesPerScale / 2)}) : rows);
  return [=, slot = Exprs{table_(b, j / page_size), j % page_size}](const Exprs& inside) {
    const Exprs row = after(slot, {inside.begin(), inside.end() - 1});
    const Expr& column = inside.back();
    if (!has_nibbles)
      return scale ? stored(after(row, {column})) * (*scale)(row) : stored(after(row, {column}));
    const Expr byte = stored(after(row, {column / 2}));
    return select(column % 2 == 0, ((byte & 15) ^ 8) - 8, byte >> 4) *
           (*scale)(after(row, {column / kNibblesPerScale}));
  };
}

void PagedBatch::attend(Spec& s, const Softmax& weights, const Expr& value) const {
  const auto& [h, g, d, e] = heads;
  s.output("out", q.dtype(), {total_q, h, e})(i.packed(), h, e) = sum(j, weights * value);
  s.output("lse", accumulator_of(q.dtype()), {total_q, h}).pad(-kInfinity)(i.packed(), h) = weights.lse();
}

}  // namespace attnc::specs
