#include "attnc/codegen/algorithm/gather_sweeps.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

bool sweeps_scores(const FuncDecl& func) {
  return std::ranges::any_of(streamed_reductions(func.value), [](const Expr& e) {
    return any_node(Reduction::of(e).value, [](const Expr& part) { return is_reduction(part.op()); });
  });
}

/// Moves each waiting func that is wanted, and reads none that waits, to the end of `done`.
bool take_ready(std::vector<FuncDecl>& waiting, std::vector<FuncDecl>& done,
                const std::function<bool(const FuncDecl&)>& is_wanted) {
  const size_t before = done.size();
  const std::vector<FuncDecl> all = std::exchange(waiting, {});
  for (const FuncDecl& func : all) {
    const auto is_read = [&](const FuncDecl& other) { return func.reads(other.name); };
    (is_wanted(func) && std::none_of(all.data(), &func, is_read) ? done : waiting).push_back(func);
  }
  return done.size() > before;
}

}  // namespace

std::vector<FuncDecl> gather_sweeps(std::vector<FuncDecl> funcs) {
  const auto first = std::ranges::find_if(funcs, &FuncDecl::is_backward);
  if (std::ranges::count(funcs, Placement::Scan, &FuncDecl::placement) > 0) return funcs;
  std::vector<FuncDecl> waiting(first, funcs.end());
  funcs.erase(first, funcs.end());
  // An output may be the same tensor as an input, so one that only copies keeps its place behind the readers.
  const auto may_go_early = [](const FuncDecl& func) {
    return func.placement != Placement::Output && !sweeps_scores(func);
  };
  while (!waiting.empty()) {
    if (take_ready(waiting, funcs, may_go_early) || take_ready(waiting, funcs, sweeps_scores)) continue;
    funcs.push_back(std::move(waiting.front()));
    waiting.erase(waiting.begin());
  }
  return funcs;
}

}  // namespace attnc
