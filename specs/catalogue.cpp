#include "attnc/specs/catalogue.h"

#include <algorithm>

#include "attnc/dsl/spelling.h"

namespace attnc::specs {

#define ATTNC_FAMILY(family) std::vector<Variant> family##_variants();
#include "families.inc"
#undef ATTNC_FAMILY

const std::vector<Variant>& all() {
  static const std::vector<Variant> catalogue = [] {
    std::vector<Variant> variants;
#define ATTNC_FAMILY(family) std::ranges::move(family##_variants(), std::back_inserter(variants));
#include "families.inc"
#undef ATTNC_FAMILY
    std::ranges::sort(variants, {}, &Variant::name);
    return variants;
  }();
  return catalogue;
}

const Variant& find(std::string_view name) { return entry_named("spec", name, all(), &Variant::name); }

}  // namespace attnc::specs
