#include "attnc/codegen/tile/visibility.h"

#include <algorithm>
#include <numeric>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/linear.h"

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

/// The most elements that a test loads one by one, in place of a pass.
constexpr int64_t kMostScalarLoads = 8;

bool divides_by_constant(const Expr& e) {
  return (e.op() == Op::Div || e.op() == Op::Mod) && e.type() == Type::Int && e[1].is_const() &&
         e[1].integer() > 0;
}

/// The interval of a node that is an axis, or has none.
std::optional<Interval> position_interval(const Expr& e) {
  if (e.free_axes().empty()) return Interval{e, e};
  if (e.op() == Op::Axis) return Interval{0, e.extent() - 1};
  return std::nullopt;
}

/// Whether `e` holds a loaded real to a threshold, which makes it as good as a loaded condition.
bool is_threshold(const Expr& e) {
  if ((e.op() != Op::Less && e.op() != Op::LessEqual) || e[0].type() != Type::Real) return false;
  return (e[0].op() == Op::Read && e[1].free_axes().empty()) ||
         (e[1].op() == Op::Read && e[0].free_axes().empty());
}

}  // namespace

/// Intervals over all the positions of a tile.
class TileTests::Intervals {
 public:
  Intervals(TileTests& tests, Block& passes) : tests_(tests), passes_(passes) {}

  Interval of(const Expr& e) {
    return bounds(e, [&](const Expr& part) { return known(part); });
  }

 private:
  std::optional<Interval> known(const Expr& e) {
    if (any_node(e, [](const Expr& part) { return is_reduction(part.op()); })) return std::nullopt;
    if (e.free_axes().empty() || (e.op() != Op::Read && !is_threshold(e))) return position_interval(e);
    if (!tests_.loaded_.contains(e)) tests_.loaded_.emplace(e, of_loaded(e));
    return tests_.loaded_.at(e);
  }

  Interval of_loaded(const Expr& e) {
    if (const auto found = tests_.brackets_.find(e); found != tests_.brackets_.end()) {
      const Interval range{of(found->second.low).low, of(found->second.high).high};
      return e.type() == Type::Int ? range : Interval{range.low != 0, range.high != 0};
    }
    const Expr element = e.op() == Op::Read ? without_broadcasts(e, tests_.program_) : e;
    // Each quotient or remainder that takes few values gets an axis of its own, over just those.
    ExprMap<Expr> distinct;
    int64_t count = 1;
    Exprs elements = {element};
    for (const Expr& part : collect(element, [&](const Expr& x) { return takes_few_values(x); })) {
      const int64_t values = tests_.span_of(part).value_or(0) + 1;
      const auto [low, high] = bounds(part, position_interval);
      distinct[part] = values == 1 ? low
                                   : low + tile_axis(tests_.kernel_.names.fresh("entry"),
                                                     simplify(high - low + 1), values);
      count *= values;
      if (count <= kMostScalarLoads) elements = at_each_value(elements, part, {low, high}, values);
    }
    if (count <= kMostScalarLoads && free_axes(elements).empty()) return of_elements(elements);
    return by_pass(simplify(substitute(element, distinct)));
  }

  bool takes_few_values(const Expr& e) const {
    const std::optional<int64_t> span = divides_by_constant(e) ? tests_.span_of(e) : std::nullopt;
    int64_t positions = 1;
    for (const Expr& axis : span ? e.free_axes() : Exprs{}) positions *= capacity_of(axis);
    return span && 2 * (*span + 1) <= positions;
  }

  static Exprs at_each_value(const Exprs& elements, const Expr& part, const Interval& range, int64_t values) {
    Exprs all;
    for (const Expr& element : elements) {
      for (int64_t n = 0; n < values; ++n) {
        const Expr value = n == 0 ? range.low : n == values - 1 ? range.high : min(range.low + n, range.high);
        add_unique(all, substitute(element, {{part, value}}));
      }
    }
    return all;
  }

  static Interval of_elements(const Exprs& elements) {
    Interval range{elements[0], elements[0]};
    for (const Expr& e : subtract(elements, {elements[0]}))
      range = e.type() == Type::Int ? Interval{min(range.low, e), max(range.high, e)}
                                    : Interval{range.low && e, range.high || e};
    return range;
  }

  Interval by_pass(const Expr& e) {
    const std::string name = collect(e, [](const Expr& part) { return part.op() == Op::Read; })[0].name();
    const auto largest = [&](const std::string& suffix, const Expr& value) {
      Expr result = tests_.kernel_.declare_constant(name + suffix, {}, value.type());
      passes_.emplace_back(Reduce{{result, value}, Op::MaxOver, e.free_axes()});
      return result;
    };
    if (e.type() == Type::Int) return {-largest("_negated_low", -e), largest("_high", e)};
    return {largest("_any_false", to_real(!e)) == 0.0, largest("_any_true", to_real(e)) != 0.0};
  }

  TileTests& tests_;
  Block& passes_;
};

int64_t TileTests::factor_of(const Expr& e) const {
  const Linear sum = Linear::of(e);
  int64_t factor = sum.constant;
  for (const auto& [atom, times] : sum.terms) {
    int64_t own = factors_.contains(atom) ? factors_.at(atom) : 1;
    if (atom.op() == Op::Div && divides_by_constant(atom) && factor_of(atom[0]) % atom[1].integer() == 0)
      own = factor_of(atom[0]) / atom[1].integer();
    if ((atom.op() == Op::Mod && divides_by_constant(atom)) || atom.op() == Op::Min || atom.op() == Op::Max)
      own = std::gcd(factor_of(atom[0]), factor_of(atom[1]));
    factor = std::gcd(factor, own * times);
  }
  return std::abs(factor);
}

/// How far apart the ends of an integer's interval can be, if a constant limits that.
std::optional<int64_t> TileTests::span_of(const Expr& e) const {
  int64_t total = 0;
  for (const auto& [atom, times] : Linear::of(e).terms) {
    if (atom.free_axes().empty()) continue;
    if (atom.op() == Op::Axis && capacity_of(atom) > 0) {
      total += std::abs(times) * (capacity_of(atom) - 1);
      continue;
    }
    const std::optional<int64_t> inner = divides_by_constant(atom) ? span_of(atom[0]) : std::nullopt;
    if (!inner) return std::nullopt;
    const int64_t block = atom[1].integer();
    const int64_t latest_start = block - std::gcd(block, factor_of(bounds(atom[0], position_interval).low));
    const int64_t crossings = (latest_start + *inner) / block;
    total += std::abs(times) * (atom.op() == Op::Div ? crossings : crossings == 0 ? *inner : block - 1);
  }
  return total;
}

Expr TileTests::only_value(const Expr& e) const {
  return span_of(e) == 0 ? bounds(e, position_interval).low : Expr();
}

Expr TileTests::without_carries(const Expr& root) const {
  const Expr parted = rewrite(root, {}, [&](const Expr& e) -> Expr {
    if (!divides_by_constant(e) || !any_node(e[0], [&](const Expr& part) { return factors_.contains(part); }))
      return {};
    Linear start = Linear::of(e[0]);
    Linear offset =
        start.take([](const Linear::Term& term) { return term.atom.op() == Op::Axis && term.factor > 0; });
    if (start.constant > 0) std::swap(start.constant, offset.constant);
    const Expr first = start.to_expr();
    const Expr within = offset.to_expr();
    const std::optional<int64_t> span = span_of(within);
    if (!span || within.is(0) || !first.free_axes().empty() ||
        *span + offset.constant >= std::gcd(factor_of(first), e[1].integer()))
      return {};
    return e.op() == Op::Div ? first / e[1] : first % e[1] + within;
  });
  return parted.same(root) ? root : simplify(parted);
}

Reach TileTests::reach(const Expr& mask, const Expr& axis, Block& passes) {
  Intervals intervals(*this, passes);
  Reach reach{0, axis.extent(), true};
  for (const Expr& term : flatten(mask, Op::And)) {
    // As `factor * axis + rest >= 0`, the term holds for some row where it holds at the largest `rest`.
    const bool orders = (term.op() == Op::Less || term.op() == Op::LessEqual) && term[0].type() == Type::Int;
    const Expr margin = orders ? term[1] - term[0] - (term.op() == Op::Less ? 1 : 0) : Expr(0);
    const int64_t factor = slope(margin, axis).value_or(0);
    const Expr rest = factor == 0 ? Expr() : intervals.of(simplify(margin - axis * factor)).high;
    if (!rest.defined()) {
      reach.rest = reach.rest && term;
    } else if (factor > 0) {
      reach.begin = max(reach.begin, ceil_div(-rest, factor));
    } else {
      reach.end = min(reach.end, rest / -factor + 1);
    }
  }
  return {simplify(reach.begin), simplify(reach.end), reach.rest};
}

Coverage TileTests::coverage(const Expr& mask, const Expr& unbounded, Block& passes) {
  Intervals intervals(*this, passes);
  return {intervals.of(unbounded).high, intervals.of(mask).low};
}

Expr without_broadcasts(const Expr& read, const Program& program) {
  Exprs indices = read.operands();
  const Buffer* buffer = program.find(read.name());
  for (size_t n = 0; buffer != nullptr && n < buffer->strides.size(); ++n) {
    if (buffer->strides[n] == Stride::Zero && !is_guarded(read, n)) indices[n] = 0;
  }
  return read.with(indices);
}

}  // namespace attnc
