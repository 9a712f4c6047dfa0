#include "attnc/codegen/scan/linear_rule.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/decays.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {
namespace {

/// More terms than any rule has. It keeps a product of many sums from multiplying out without end.
constexpr size_t kMostMonomials = 64;
constexpr int64_t kMostWrites = 8;

/// A product of `factors`, which do not read the state, and maybe of one thing that does.
struct Monomial {
  Exprs factors;
  /// The time at which it reads the state, if it does.
  Expr time;
  /// Whether that is a sum over d, in which the state is multiplied by `inner`.
  bool contracts = false;
  Exprs inner;
};

using Polynomial = std::vector<Monomial>;

Exprs with_axis(Exprs factors, const Expr& axis, bool wanted = true) {
  std::erase_if(factors, [&](const Expr& factor) { return factor.depends_on(axis) != wanted; });
  return factors;
}

Exprs joined(Exprs a, const Exprs& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// `factors` less one of each of `others`, if it has them all.
std::optional<Exprs> divided(Exprs factors, const Exprs& others) {
  for (const Expr& other : others) {
    const auto found = std::ranges::find_if(factors, [&](const Expr& factor) { return factor.same(other); });
    if (found == factors.end()) return std::nullopt;
    factors.erase(found);
  }
  return factors;
}

Expr multiplied(const Exprs& factors) { return simplify(product_of(factors, Type::Real)); }
Expr plus(const Expr& total, const Expr& term) { return total.defined() ? total + term : term; }

/// Multiplies expressions out until no factor spans two of the state's sides.
class Expander {
 public:
  Expander(const FuncDecl& scan, Expr d, Expr e) : scan_(scan), d_(std::move(d)), e_(std::move(e)) {}

  /// `along` is the axis that the state's d is read at.
  std::optional<Polynomial> expand(const Expr& x, const Expr& along) const {
    if (x.op() == Op::Read && x.name() == scan_.name) {
      const Expr own = substitute(element_at(scan_, scan_.indices[0], x[0]), {{d_, along}});
      return x.same(own) ? std::optional(Polynomial{{.time = x[0]}}) : std::nullopt;
    }
    if (x.op() == Op::Mul) return times(expand(x[0], along), expand(x[1], along));
    if (x.op() == Op::Neg) return times(Polynomial{{{-1.0}}}, expand(x[0], along));
    const bool reads_state = !reads_in(x, scan_.name).empty();
    if (!reads_state && intersect(unite({d_, e_}, {along}), x.free_axes()).size() < 2)
      return Polynomial{{{x}}};
    switch (x.op()) {
      case Op::Add: return added(expand(x[0], along), expand(x[1], along));
      case Op::Sub: return added(expand(x[0], along), expand(-x[1], along));
      case Op::Div: return x[0].is(1) ? std::nullopt : times(expand(x[0], along), expand(1.0 / x[1], along));
      case Op::ToReal: return x[0].type() == Type::Bool ? where(x[0], 1.0, along) : std::nullopt;
      case Op::Select: return added(where(x[0], x[1], along), where(!x[0], x[2], along));
      case Op::Sum:
        return !reads_state ? written_out(x, along) : along.same(d_) ? contracted(x) : std::nullopt;
      default: return std::nullopt;
    }
  }

 private:
  static std::optional<Polynomial> added(std::optional<Polynomial> a, const std::optional<Polynomial>& b) {
    if (!a || !b || a->size() + b->size() > kMostMonomials) return std::nullopt;
    a->insert(a->end(), b->begin(), b->end());
    return a;
  }

  static std::optional<Polynomial> times(const std::optional<Polynomial>& a,
                                         const std::optional<Polynomial>& b) {
    if (!a || !b || a->size() * b->size() > kMostMonomials) return std::nullopt;
    Polynomial product;
    for (const Monomial& left : *a) {
      for (const Monomial& right : *b) {
        if (left.time.defined() && right.time.defined()) return std::nullopt;
        product.push_back(left.time.defined() ? left : right);
        product.back().factors = joined(left.factors, right.factors);
      }
    }
    return product;
  }

  /// Every factor takes the condition, since what is not selected may be NaN.
  std::optional<Polynomial> where(const Expr& condition, const Expr& x, const Expr& along) const {
    if (x.is(0)) return Polynomial{};
    std::optional<Polynomial> terms =
        reads_in(condition, scan_.name).empty() ? expand(x, along) : std::nullopt;
    if (!terms) return terms;
    const bool varies = !intersect({d_, e_, along}, condition.free_axes()).empty();
    for (Monomial& term : *terms) {
      if (varies || term.factors.empty()) term.factors.push_back(to_real(condition));
      if (varies) continue;
      for (Exprs* factors : {&term.factors, &term.inner}) {
        for (Expr& factor : *factors) factor = select(condition, factor, 0.0);
      }
    }
    return terms;
  }

  /// A short sum of outer products is several writes.
  std::optional<Polynomial> written_out(const Expr& sum, const Expr& along) const {
    const Expr& count = sum[0].extent();
    if (!count.is_const() || count.integer() > kMostWrites) return std::nullopt;
    std::optional<Polynomial> terms = Polynomial{};
    for (int64_t n = 0; n < count.integer(); ++n)
      terms = added(terms, expand(simplify(substitute(select(sum[2], sum[1], 0.0), {{sum[0], n}})), along));
    return terms;
  }

  std::optional<Polynomial> contracted(const Expr& sum) const {
    const Expr& over = sum[0];
    if (!over.extent().same(d_.extent())) return std::nullopt;
    std::optional<Polynomial> terms = sum[2].is(true) ? expand(sum[1], over) : where(sum[2], sum[1], over);
    if (!terms) return terms;
    for (Monomial& term : *terms) {
      if (!term.time.defined() || term.contracts) return std::nullopt;
      // A row of the identity matrix picks one element.
      const Exprs others = subtract(term.factors, {to_real(d_ == over), to_real(over == d_)});
      term.contracts = over.same(d_) || others.size() == term.factors.size();
      if (term.contracts) term.inner = with_axis(term.factors, over);
      term.factors = term.contracts ? with_axis(term.factors, over, false) : others;
      for (Expr& factor : term.contracts ? term.inner : term.factors) {
        if (factor.depends_on(e_) || (term.contracts && !over.same(d_) && factor.depends_on(d_)))
          return std::nullopt;
        factor = substitute(factor, {{over, d_}});
      }
    }
    return terms;
  }

  const FuncDecl& scan_;
  Expr d_;
  Expr e_;
};

Expr logarithm(const Exprs& factors) {
  // Far below the decay that counts as a reset, and within the range of f32.
  constexpr double kLeast = 1e-30;
  Expr total;
  for (const Expr& factor : factors)
    total = plus(total, factor.op() == Op::Exp ? factor[0] : log(max(factor, kLeast)));
  return total.defined() ? simplify(total) : total;
}

/// The sum of contractions as one.
Probe probe_of(const Polynomial& terms, Probe::Moment moment) {
  if (terms.size() == 1) return {multiplied(terms[0].inner), multiplied(terms[0].factors), moment};
  Expr vector;
  for (const Monomial& term : terms) vector = plus(vector, multiplied(joined(term.inner, term.factors)));
  return {vector, 1.0, moment};
}

class Matcher {
 public:
  Matcher(const FuncDecl& scan, const Expr& d, const Expr& e)
      : scan_(scan), expander_(scan, d, e), rule_{d, e} {}

  std::optional<LinearRule> match(const Group& group, const Algorithm& algorithm) && {
    const std::optional<Polynomial> update = expander_.expand(scan_.value, rule_.d);
    if (!update) return std::nullopt;
    Polynomial kept;
    Polynomial corrections;
    Polynomial writes;
    for (const Monomial& term : *update) {
      const bool is_outer = with_axis(with_axis(term.factors, rule_.d), rule_.e).empty();
      if (term.time.defined() ? !with_axis(term.factors, rule_.e).empty() : !is_outer) return std::nullopt;
      (term.contracts ? corrections : term.time.defined() ? kept : writes).push_back(term);
    }
    if (!take_decay(kept, algorithm) || !take_correction(std::move(corrections))) return std::nullopt;
    for (const Monomial& term : writes) take_write(term);
    if (rule_.writes.empty()) return std::nullopt;
    for (const Readout& readout : group.readouts) {
      if (!take_readout(algorithm.find_func(readout.name)->value)) return std::nullopt;
    }
    return std::move(rule_);
  }

 private:
  bool take_decay(const Polynomial& kept, const Algorithm& algorithm) {
    if (kept.empty()) return false;
    Expr total;
    for (const Monomial& term : kept) total = plus(total, multiplied(term.factors));
    decay_ = kept.size() == 1 ? kept[0].factors : Exprs{total};
    // Two negative factors make a decay, but have no logarithms.
    const auto has_logarithm = [&](const Expr& factor) { return is_decay(factor, algorithm); };
    rule_.log_decay = logarithm(std::ranges::all_of(decay_, has_logarithm) ? decay_ : Exprs{total});
    return is_decay(total, algorithm);
  }

  bool take_correction(Polynomial terms) {
    if (terms.empty()) return true;
    // The decay may stand inside the sum, or outside it on either side.
    const auto is_decayed = [&](const Monomial& term) {
      return divided(joined(term.inner, with_axis(term.factors, rule_.d, false)), decay_).has_value();
    };
    const bool decays_first = std::ranges::all_of(terms, is_decayed);
    keys_ = {with_axis(terms[0].factors, rule_.d)};
    for (Monomial& term : terms) {
      if (!is_same_product(with_axis(term.factors, rule_.d), keys_[0])) return false;
      Exprs rest = joined(term.inner, with_axis(term.factors, rule_.d, false));
      if (decays_first) rest = *divided(rest, decay_);
      term.inner = with_axis(rest, rule_.d);
      term.factors = with_axis(rest, rule_.d, false);
    }
    rule_.correction = probe_of(terms, decays_first ? Probe::Moment::Decayed : Probe::Moment::Before);
    rule_.writes = {{multiplied(keys_[0]), 0.0}};
    return true;
  }

  static bool is_same_product(const Exprs& a, const Exprs& b) {
    return a.size() == b.size() && divided(a, b);
  }

  void take_write(const Monomial& term) {
    const Exprs key = with_axis(term.factors, rule_.d);
    const Expr value = multiplied(with_axis(term.factors, rule_.d, false));
    const auto found =
        std::ranges::find_if(keys_, [&](const Exprs& other) { return is_same_product(key, other); });
    if (found == keys_.end()) {
      keys_.push_back(key);
      rule_.writes.push_back({multiplied(key), value});
      return;
    }
    Expr& total = rule_.writes[found - keys_.begin()].value;
    total = total.is(0) ? value : total + value;
  }

  bool take_readout(const Expr& value) {
    const std::optional<Polynomial> terms = expander_.expand(value, rule_.d);
    if (!terms || terms->empty() || value.depends_on(rule_.d)) return false;
    const Expr& time = terms->front().time;
    const auto fits = [&](const Monomial& term) {
      return term.contracts && term.time.same(time) && with_axis(term.factors, rule_.e).empty();
    };
    if (!std::ranges::all_of(*terms, fits)) return false;
    rule_.readouts.push_back(
        probe_of(*terms, time.same(scan_.indices[0]) ? Probe::Moment::After : Probe::Moment::Before));
    return true;
  }

  const FuncDecl& scan_;
  Expander expander_;
  LinearRule rule_;
  Exprs decay_;
  /// The factors of each write's key.
  std::vector<Exprs> keys_;
};

/// Whether the keys and the values both vary along their sides of the state.
bool is_matrix(const LinearRule& rule) {
  return rule.correction || std::ranges::any_of(rule.writes, [&](const Write& write) {
           return write.key.depends_on(rule.d) && write.value.depends_on(rule.e);
         });
}

}  // namespace

std::optional<LinearRule> as_linear_rule(const Group& group, const Algorithm& algorithm) {
  if (group.scans.size() != 1) return std::nullopt;
  const FuncDecl& scan = *algorithm.find_func(group.scans[0]);
  Exprs sides = state_axes(scan);
  std::erase_if(sides, [&](const Expr& axis) {
    return !is_short(axis, algorithm) || scan.indices[0].depends_on(axis);
  });
  for (const Expr& e : sides | std::views::reverse) {
    for (const Expr& d : sides | std::views::reverse) {
      std::optional<LinearRule> rule = d.same(e) ? std::nullopt : Matcher(scan, d, e).match(group, algorithm);
      if (rule && is_matrix(*rule)) return rule;
    }
  }
  return std::nullopt;
}

}  // namespace attnc::scan
