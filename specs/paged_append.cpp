#include "attnc/dsl/error.h"
#include "attnc/specs/blocks/pages.h"

namespace attnc::specs {
namespace {

void paged_append(Spec& s) {
  const Axis t("t", s.dim("tokens", 64)), g("g", s.comptime("kv_heads", 8));
  const Axis d("d", s.comptime("key_dim", 64)), e("e", s.comptime("value_dim", d.extent()));
  const Expr page_size = s.comptime("page_size", 16);
  const Expr pages = s.dim("pages", 2 * ceil_div(t.extent(), page_size));
  s.require(page_size >= 1, "'page_size' must be at least 1");
  const bool fit_scales = s.flag("fit_scales");

  const Input k = s.input("k", {t, g, d});
  const Input v = s.input("v", {t, g, e}, {.types = {k.dtype()}});
  const Input slots =
      s.input("slots", {t}, {.types = index_types(), .domain = Domain::slots(pages * page_size)});
  // The slot -1 is in page -1, and what is written outside a tensor is dropped.
  const Expr page = slots(t) / page_size;
  const Expr slot = slots(t) % page_size;

  const auto append = [&](const std::string& name, const Expr& fresh, const Axis& width) {
    const Input pool = s.input(name + "_pages", {pages, page_size, g, width}, {.types = page_types()});
    const InputTraits traits =
        fit_scales ? InputTraits{.types = {DType::F32}} : InputTraits{.broadcast = true};
    const auto scales = page_scale(s, name, pool.dtype(), {pages, page_size, g}, traits);
    if (fit_scales && !scales)
      refuse("'fit_scales' is for i8 and fp8 pages, but '{}_pages' is neither", name);
    Expr scale = scales ? (*scales)(page, slot, g) : 1.0;
    if (fit_scales) {
      scale = max(max_over(width, abs(fresh)), 1e-30) / (pool.dtype() == DType::I8 ? 127.0 : 448.0);
      s.update("next_" + name + "_scale", *scales)(page, slot, g) = scale;
    }
    s.update("next_" + name + "_pages", pool)(page, slot, g, width) = fresh / scale;
  };
  append("k", k(t, g, d), d);
  append("v", v(t, g, e), e);
}

}  // namespace

std::vector<Variant> paged_append_variants() {
  return {{"paged_append", "writes new keys and values into a paged cache in place, quantising them",
           paged_append}};
}

}  // namespace attnc::specs
