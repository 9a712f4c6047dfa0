#pragma once

#include "attnc/codegen/algorithm/bind.h"
#include "attnc/runtime/planner.h"

/// A variant at the steps of the compiler that tests look into.
namespace attnc::testing {

inline Algorithm bound(const Variant& variant, const Config& config = {}) {
  const Problem problem = Problem::example(variant, config);
  return attnc::bind(problem.algorithm, problem.symbols);
}

inline Plan plan_of(const Variant& variant, const Config& config = {}, std::string_view schedule = "") {
  return Planner(Problem::example(variant, config), {Schedule::parse(schedule), "cpu:avx2"}).plan();
}

}  // namespace attnc::testing
