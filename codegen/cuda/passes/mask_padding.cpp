#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Below every integer that an expression can hold.
constexpr double kLowestInt = -0x1p53;

/// What tiles are known to hold past the count of an axis, by the tile's name and then the axis's.
using Paddings = std::map<std::pair<std::string, std::string>, double>;

std::optional<double> padding_of(const Expr& e, const Expr& axis, const Paddings& known) {
  const auto of = [&](const Expr& operand) { return padding_of(operand, axis, known); };
  if (e.is_const()) return e.number();
  if (!e.depends_on(axis)) return std::nullopt;
  switch (e.op()) {
    case Op::Load: return 0;
    case Op::Read: {
      const auto found = known.find({e.name(), axis.name()});
      return found != known.end() ? std::optional(found->second) : std::nullopt;
    }
    case Op::ToReal: return of(e[0]);
    case Op::Mul: {
      const std::optional<double> left = of(e[0]);
      return left == 0 && of(e[1]) == 0 ? left : std::nullopt;
    }
    case Op::Decay:
    case Op::Intrinsic: {
      // What they subtract is a row maximum, which is never -inf.
      const Expr score = is_intrinsic(e, Intrinsic::FusedDecay)        ? e[0]
                         : e.op() == Op::Decay && e[0].op() == Op::Sub ? e[0][0]
                                                                       : Expr();
      return score.defined() && of(score) == -kInfinity ? std::optional(0.0) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

void forget(Paddings& known, const NameSet& tiles) {
  std::erase_if(known, [&](const auto& entry) { return tiles.contains(entry.first.first); });
}

class Masker {
 public:
  explicit Masker(const BlockKernel& kernel) : kernel_(kernel) {}

  void mask(Block& block) {
    for (Statement& statement : std::exchange(block, {})) {
      if (statement.is<Assign>()) {
        for (const Expr& axis : statement.is<Reduce>() ? statement.as<Reduce>()->over : Exprs{}) {
          if (kernel_.counts.contains(axis)) mask_axis(statement, axis, block);
        }
        learn(statement);
      } else if (Block* body = statement.body()) {
        if (std::holds_alternative<Loop>(statement)) forget(known_, writes_of(statement));
        Paddings outer = known_;
        mask(*body);
        forget(outer, writes_of(statement));
        known_ = std::move(outer);
      }
      block.push_back(std::move(statement));
    }
  }

 private:
  void mask_axis(Statement& statement, const Expr& axis, Block& out) {
    Reduce& reduction = *statement.as<Reduce>();
    if (statement.is<Dot>()) {
      for (const Expr& read : collect(reduction.value, [&](const Expr& e) { return kernel_.is_tile(e); })) {
        // Several positions share an element of nibbles or of their scales.
        const bool is_packed = read.operands().back().op() == Op::Div;
        fill(is_packed ? kernel_.tile_of(read).element : read, axis, 0.0, out);
      }
      return;
    }
    const bool is_int = reduction.value.type() == Type::Int;
    const Expr neutral = Expr::constant(reduction.value.type(), reduction.op == Op::Sum ? 0
                                                                : is_int                ? kLowestInt
                                                                                        : -kInfinity);
    if (kernel_.in_registers(reduction.value)) {
      fill(reduction.value, axis, neutral, out);
    } else if (padding_of(reduction.value, axis, known_) != neutral.number()) {
      reduction.value = select(axis < kernel_.counts.at(axis), reduction.value, neutral);
    }
  }

  /// Overwrites a tile's padding, unless it holds that value already.
  void fill(const Expr& tile, const Expr& axis, const Expr& value, Block& out) {
    if (padding_of(tile, axis, known_) == value.number()) return;
    const Expr& count = kernel_.counts.at(axis);
    const Exprs columns = subtract(tile.operands(), {kernel_.row});
    const Map overwrite{{.target = tile,
                         .value = select(axis < count, tile, value),
                         .lanes = columns.empty() ? Expr() : columns.back()}};
    const Expr is_short = simplify(count < axis.extent());
    out.push_back(is_short.is(true) ? Statement(overwrite) : Statement(If{is_short, {overwrite}}));
    forget(known_, {tile.name()});
    known_[{tile.name(), axis.name()}] = value.number();
  }

  void learn(const Statement& statement) {
    const Assign& assign = *statement.assign();
    Paddings learnt;
    for (const Expr& axis : assign.target.free_axes()) {
      const std::optional<double> value =
          statement.is<Reduce>() ? std::nullopt : padding_of(assign.value, axis, known_);
      if (value) learnt[{assign.target.name(), axis.name()}] = *value;
    }
    forget(known_, {assign.target.name()});
    known_.merge(learnt);
  }

  const BlockKernel& kernel_;
  Paddings known_;
};

}  // namespace

void mask_padding(BlockKernel& kernel) { Masker(kernel).mask(kernel.body); }

}  // namespace attnc::cuda
