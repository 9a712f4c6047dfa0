#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// The map that converts a dot's right operand for it alone, if the dot reads that tile along its columns.
const Map* conversion_for(const Dot& dot, const Block& body, const BlockKernel& kernel) {
  const Expr& right = dot.right();
  const bool is_own = dot.instruction != nullptr && kernel.is_shared(right) && right.operands().size() == 2 &&
                      count_mentions(body, right.name()) == 2;
  return is_own ? private_definition(right, dot.left_type, body) : nullptr;
}

}  // namespace

void share_conversions(BlockKernel& kernel) {
  const Block original = kernel.body;
  NameSet unused;
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    Dot* dot = statement.as<Dot>();
    const Map* own = dot != nullptr ? conversion_for(*dot, original, kernel) : nullptr;
    if (own == nullptr) return out.push_back(std::move(statement));
    Exprs varying;
    Exprs scales;
    for (const Expr& factor : flatten(own->value, Op::Mul))
      (factor.depends_on(dot->lanes) ? varying : scales).push_back(factor);
    const auto is_wider = [&](const Statement& earlier) {
      const Dot* other = earlier.as<Dot>();
      const Map* wider = other != nullptr && other->right_type == dot->right_type
                             ? conversion_for(*other, original, kernel)
                             : nullptr;
      return wider != nullptr && wider->target[0].same(dot->over[0]) &&
             is_start_of(simplify(product_of(varying, Type::Real)), dot->lanes, *wider, kernel);
    };
    const auto found = std::ranges::find_if(out, is_wider);
    // Only in bf16 does the left operand have the range to take a scale.
    if (found == out.end() || (!scales.empty() && dot->left_type != DType::BF16))
      return out.push_back(std::move(statement));

    const Expr wider = found->as<Dot>()->right();
    Expr left = dot->left();
    if (!scales.empty()) {
      const Expr scaled =
          kernel.declare_in(Space::Registers, Layout::Spread, "scaled", left.operands(), kernel.real);
      out.emplace_back(
          Map{{.target = scaled, .value = left * product_of(scales, Type::Real), .lanes = dot->over[0]}});
      left = scaled;
    }
    unused.insert(dot->right().name());
    dot->value = left * wider.with({wider[0], dot->lanes});
    out.push_back(std::move(statement));
  });
  remove_tiles(kernel, unused);
}

}  // namespace attnc::cuda
