#include "attnc/dsl/limits.h"

#include <utility>

#include "attnc/dsl/error.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

void check_limits(const Algorithm& algorithm) {
  for (const auto& [kind, count] :
       {std::pair("dimensions", algorithm.dims.size()), std::pair("parameters", algorithm.params.size()),
        std::pair("inputs", algorithm.inputs.size()), std::pair("funcs", algorithm.funcs.size()),
        std::pair("requirements", algorithm.requirements.size())}) {
    if (count > kMaxSpecDeclarations)
      refuse("{} has {} {}; the limit is {}", algorithm.name, count, kind, kMaxSpecDeclarations);
  }
  Exprs roots;
  double written_out = 0;
  algorithm.map([&](const Expr& root) {
    if (root.unshared_size() > kMaxExpressionSize) {
      refuse("{} has an expression that, written out, has more than {} nodes; keep a part of it in a func",
             algorithm.name, kMaxExpressionSize);
    }
    written_out += root.unshared_size();
    return roots.emplace_back(root);
  });
  if (written_out <= kMaxSpecNodes) return;
  ExprSet nodes;
  for (const Expr& root : roots) visit(root, [&](const Expr& e) { return nodes.insert(e).second; });
  if (nodes.size() > kMaxSpecNodes)
    refuse("{} has {} distinct nodes; the limit is {}", algorithm.name, nodes.size(), kMaxSpecNodes);
}

}  // namespace attnc
