#include <tuple>

#include "attnc/dsl/error.h"
#include "attnc/specs/blocks/pages.h"

namespace attnc::specs {
namespace {

/// The nearest integer from -8 to 7, and the even one of two.
Expr to_nibble(const Expr& x) {
  const Expr limited = clamp(x, -8.0, 7.0);
  const Expr below = to_int(limited);
  const Expr rest = limited - below;
  // Only under to_int() is a quotient exact. Elsewhere, it may become a product with the inverse.
  return to_int(below + select(rest > 0.5 || (rest == 0.5 && below % 2 == 1), 1.0, 0.0));
}

double largest_of(DType dtype) { return dtype == DType::I8 ? 127 : dtype == DType::F8 ? 448 : 57344; }

void paged_append(Spec& s) {
  const Axis t("t", s.dim("tokens", 64)), g("g", s.comptime("kv_heads", 8));
  const Axis d("d", s.comptime("key_dim", 64)), e("e", s.comptime("value_dim", d.extent()));
  const Expr page_size = s.comptime("page_size", 16);
  const Expr pages = s.dim("pages", 2 * ceil_div(t.extent(), page_size));
  s.require(page_size >= 1, "'page_size' must be at least 1");
  const bool fit_scales = s.flag("fit_scales");
  const PageFormat format(s);

  const Input k = s.input("k", {t, g, d});
  const Input v = s.input("v", {t, g, e}, {.types = {k.dtype()}});
  const Input slots =
      s.input("slots", {t}, {.types = index_types(), .domain = Domain::slots(pages * page_size)});
  // The slot -1 is in page -1, and what is written outside a tensor is dropped.
  const Expr page = slots(t) / page_size;
  const Expr slot = slots(t) % page_size;

  const InputTraits traits = fit_scales ? InputTraits{.types = {DType::F32}} : InputTraits{.broadcast = true};
  const Exprs rows = {pages, page_size, g};

  const auto append_whole = [&](const std::string& name, const Input& source, const Axis& width) {
    const Expr fresh = source(t, g, width);
    const Input pool = format.pages(s, name, rows, width);
    const auto scales = page_scale(s, name, pool.dtype(), rows, traits);
    if (fit_scales && !scales)
      refuse("'fit_scales' is for i8 and fp8 pages, but '{}_pages' is neither", name);
    Expr scale = scales ? (*scales)(page, slot, g) : 1.0;
    if (fit_scales) {
      scale = max(max_over(width, abs(fresh)), 1e-30) / largest_of(pool.dtype());
      s.update("next_" + name + "_scale", *scales)(page, slot, g) = scale;
    }
    s.update("next_" + name + "_pages", pool)(page, slot, g, width) = fresh / scale;
  };

  // A half that falls on a tie must go the same way in any precision, so the divisions are rounded to f32.
  const auto append_nibbles = [&](const std::string& name, const Input& source, const Axis& width) {
    const Input pool = format.pages(s, name, rows, format.stored_width(s, width));
    const Axis block("block", width.extent() / kNibblesPerScale);
    const Axis member("member", kNibblesPerScale), pair("pair", kNibblesPerScale / 2);
    const Input scales = *page_scale(s, name, pool.dtype(), {pages, page_size, g, block}, traits);
    const auto fresh = [&](const Expr& within) { return source(t, g, block * kNibblesPerScale + within); };
    Expr scale = scales(page, slot, g, block);
    if (fit_scales) {
      scale = round_to(DType::F32,
                       max(max_over(member, abs(fresh(member))), 1e-30) * static_cast<double>(1.0F / 7));
      s.update("next_" + name + "_scale", scales)(page, slot, g, block) = scale;
    }
    const auto nibble = [&](const Expr& within) {
      return to_nibble(round_to(DType::F32, fresh(within) / scale));
    };
    s.update("next_" + name + "_pages", pool)(page, slot, g, block * pair.extent() + pair) =
        to_real(nibble(2 * pair + 1) * 16 + nibble(2 * pair) % 16);
  };

  for (const auto& [name, source, width] : {std::tuple("k", k, d), std::tuple("v", v, e)})
    format.has_nibbles() ? append_nibbles(name, source, width) : append_whole(name, source, width);
}

}  // namespace

std::vector<Variant> paged_append_variants() {
  return {{"paged_append", "writes new keys and values into a paged cache in place, quantising them",
           paged_append}};
}

}  // namespace attnc::specs
