#include "attnc/dsl/error.h"
#include "attnc/specs/blocks/scores.h"
#include "attnc/specs/blocks/sequences.h"

namespace attnc::specs {
namespace {

/// A pool of pages, `NAME_pages`, with the `NAME_scale` that quantised ones need.
class Pool {
 public:
  Pool(Spec& s, const std::string& name, const Exprs& shape)
      : pages_(s.input(name + "_pages", shape, {.types = page_types()})) {
    const Exprs slots(shape.begin(), shape.end() - 1);
    const std::string scale = name + "_scale";
    if (size_of(pages_.dtype()) == 1) {
      scale_ = s.input(scale, slots, {.broadcast = true});
    } else if (s.optional_input(scale, slots, {.broadcast = true})) {
      refuse("'{}' is for i8 and fp8 pages, but '{}_pages' has the type {}", scale, name,
             to_string(pages_.dtype()));
    }
  }

  Expr operator()(const Expr& page, const Expr& slot, const Expr& head, const Expr& width) const {
    const Expr stored = pages_(page, slot, head, width);
    return scale_ ? stored * (*scale_)(page, slot, head) : stored;
  }

 private:
  static DTypes page_types() {
    DTypes types = float_types();
    types.insert(types.end(), {DType::I8, DType::F8});
    return types;
  }

  Input pages_;
  std::optional<Input> scale_;
};

void paged(Spec& s) {
  const Axis b("b", s.dim("batch", 4));
  const Heads heads = Heads::declare(s);
  const auto& [h, g, d, e] = heads;
  const Expr page_size = s.comptime("page_size", 16);
  // No tensor has q_len or kv_len: they size the examples, per sequence.
  const Expr total_q = s.dim("total_q", b.extent() * s.dim("q_len", 1));
  const Axis entry("entry", s.dim("table_width", ceil_div(s.dim("kv_len", 1024), page_size)));
  const Expr pages = s.dim("pages", b.extent() * entry.extent());
  s.require(page_size >= 1, "'page_size' must be at least 1");

  const Input q = s.input("q", {total_q, h, d});
  const Axis i = packed_axis(s, "i", "q_offsets", b, total_q);
  const Pool k(s, "k", {pages, page_size, g, d});
  const Pool v(s, "v", {pages, page_size, g, e});
  const Input lengths = s.input(
      "kv_lengths", {b}, {.types = index_types(), .domain = Domain::length(entry.extent() * page_size)});
  const Axis j("j", lengths(b));
  const Scores scores(s, heads, i, j);

  // Servers free the pages that a window has left behind, so only those with a visible key must be valid.
  const Expr first = max(scores.first_key(0), entry * page_size);
  const Expr last = min(scores.last_key(i.extent() - 1), min(j.extent(), (entry + 1) * page_size) - 1);
  const Domain valid = Domain::index(pages).only({b, entry}, i.extent() > 0 && first <= last);
  const Input table = s.input("page_table", {b, entry}, {.types = index_types(), .domain = valid});

  const Expr page = table(b, j / page_size);
  const Expr slot = j % page_size;
  const Softmax p = scores.attend(s, q(i.packed(), h, d), k(page, slot, heads.group(), d));

  s.output("out", q.dtype(), {total_q, h, e})(i.packed(), h, e) = sum(j, p * v(page, slot, heads.group(), e));
  s.output("lse", accumulator_of(q.dtype()), {total_q, h}).pad(-kInfinity)(i.packed(), h) = p.lse();
}

}  // namespace

std::vector<Variant> paged_variants() {
  return {{"paged", "prefill and decode in one batch, against a paged cache that may be quantised", paged}};
}

}  // namespace attnc::specs
