#include "attnc/runtime/inspect.h"

#include "attnc/codegen/compile.h"
#include "attnc/codegen/cuda/resources.h"
#include "attnc/codegen/tile/print.h"
#include "attnc/dsl/error.h"
#include "attnc/runtime/cuda/module.h"

namespace attnc {

Plan plan_as_built(const Planner& planner) {
  const cuda::Arch* arch = planner.target().arch();
  return arch != nullptr ? cuda::as_built(planner.plan(), *arch) : planner.plan();
}

std::string print_tiles(const Planner& planner, std::string_view after) {
  return after.empty() ? to_string(lower(planner.plan()))
                       : print_after(after, planner.plan(), planner.target().arch());
}

CudaListing list_cuda(const Planner& planner) {
  const cuda::Arch* arch = planner.target().arch();
  if (arch == nullptr)
    refuse("the target '{}' has no PTX; use one such as cuda:sm_80", planner.target().name());
  const cuda::Binary binary = cuda::load_source(planner.source(planner.plan()), *arch)->binary();
  return {binary.ptx, binary.log};
}

}  // namespace attnc
