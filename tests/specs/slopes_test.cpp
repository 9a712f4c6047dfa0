// Holds the derivatives of the whole catalogue to finite differences. Only the reference runs.

#include <algorithm>

#include "attnc/specs/catalogue.h"
#include "support/gradients.h"

namespace attnc::testing {
namespace {

bool accepts(const Variant& variant, const Options& options) try {
  Problem::example(variant, {options});
  return true;
} catch (const UserError&) {
  return false;
}

/// Each dimension that has a number for its example, shrunk as far as the spec's requirements let it.
Options smallest_sizes(const Variant& variant) {
  Options sizes;
  // One dimension may have to wait for another.
  for (int round = 0; round < 2; ++round) {
    for (const DimDecl& dim : variant.instantiate({sizes}).dims) {
      for (int64_t extent = 4; dim.example.is_const() && extent < dim.example.integer(); extent *= 2) {
        Options smaller = sizes;
        smaller[dim.name] = extent;
        if (!accepts(variant, smaller)) continue;
        sizes = smaller;
        break;
      }
    }
  }
  return sizes;
}

TEST(Catalogue, EverySpecHasGradientsThatMatchFiniteDifferences) {
  for (const Variant& variant : specs::all()) {
    SCOPED_TRACE(variant.name);
    const Algorithm algorithm = variant.instantiate({});
    if (std::ranges::any_of(algorithm.funcs, &FuncDecl::in_place)) continue;
    ASSERT_FALSE(differentiable_inputs(variant).empty());
    expect_slopes(with_all_gradients(variant), {smallest_sizes(variant)});
  }
}

}  // namespace
}  // namespace attnc::testing
