#include "attnc/codegen/gradient/backpropagate.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/gradient/partials.h"
#include "attnc/codegen/gradient/scatter.h"
#include "attnc/codegen/gradient/tape.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/reference.h"

namespace attnc::gradient {
namespace {

/// The tensors and expressions that vary smoothly with some inputs. Only those get gradients.
class Activity {
 public:
  Activity(const Algorithm& algorithm, const std::vector<std::string>& inputs)
      : tensors_(inputs.begin(), inputs.end()) {
    for (const FuncDecl& func : algorithm.funcs) {
      if (of(func.value) || (func.initial.defined() && of(func.initial))) tensors_.insert(func.name);
    }
  }

  bool of(const std::string& tensor) const { return tensors_.contains(tensor); }

  bool of(const Expr& e) const {
    bool found = false;
    visit(e, [&](const Expr& part) {
      found = found || (part.op() == Op::Read && of(part.name()));
      return part.op() != Op::StopGradient &&
             (part.type() == Type::Real || part.type() == Type::SoftmaxState);
    });
    return found;
  }

 private:
  std::set<std::string> tensors_;
};

/// Sweeps the forward pass once, from its last node to its first. A node gathers terms from all its users
/// before it passes anything on, so `out`, `lse` and `weights` share one gradient of the scores.
class Sweep {
 public:
  Sweep(const Derivation& derivation, const std::vector<std::string>& accumulated)
      : derivation_(derivation),
        forward_(simplified(place_funcs(derivation.original))),
        activity_(forward_, derivation.inputs),
        names_(reserved_names()),
        tape_(forward_, derivation.softmax, names_),
        funcs_(tape_.funcs()) {
    for (const FuncDecl& func : forward_.funcs | std::views::reverse) {
      model_ = &func;
      through_func(func);
      for (const Expr& node : tape_.nodes_of(func) | std::views::reverse) through_node(node);
    }
    for (const std::string& name : derivation.inputs)
      define_gradient(*forward_.find_input(name), std::ranges::count(accumulated, name) > 0);
  }

  std::vector<FuncDecl> funcs() && { return std::move(funcs_); }

 private:
  /// What flows into a softmax. The gradient of its scores is weight * (`weights` - `delta`).
  struct Inflow {
    std::vector<Term> weights;
    std::vector<Term> delta;
    std::vector<Term> peak;
  };

  static Algorithm simplified(const Algorithm& algorithm) {
    return algorithm.map([](const Expr& e) { return simplify(e); });
  }

  Names reserved_names() const {
    Names names(derivation_.original);
    for (const FuncDecl& func : forward_.funcs) {
      if (func.placement == Placement::Operand) names.fresh(func.name);
    }
    for (const InputDecl& input : forward_.inputs) {
      names.fresh(gradient_name(input.name));
      names.fresh(prior_name(input.name));
    }
    for (const FuncDecl* output : forward_.outputs()) names.fresh(gradient_name(output->name));
    return names;
  }

  Expr define(FuncDecl func) {
    func.is_backward = true;
    return funcs_.emplace_back(std::move(func)).element();
  }

  /// Keeps a term in memory, and gives one that reads it.
  Term store(const std::string& hint, const Term& term, DType dtype) {
    FuncDecl func = func_over(names_.fresh(hint), term.axes, term.masked(), *model_, forward_);
    func.dtype = dtype;
    return {term.axes, define(std::move(func))};
  }

  Term total(const std::vector<Term>& terms, const Exprs& axes) const {
    std::vector<Term> sums;
    for (const Term& term : terms) sums.push_back(sum_to(term, axes, forward_));
    return add_terms(sums);
  }

  /// Passes the gradient of a pointwise expression on to its leaves.
  void propagate(const Expr& e, const Term& gradient, const Expr& settled_weight = {}) {
    for (const Expr& leaf : leaves_of(e)) {
      if (!activity_.of(leaf)) continue;
      const Term term{gradient.axes, simplify(gradient.value * tape_.recall(partial(e, leaf), gradient.mask)),
                      gradient.mask};
      if (leaf.op() == Op::Read) {
        scatter(tape_.recall(leaf), term, {forward_, *model_, names_, funcs_}, parts_[leaf.name()]);
      } else if (is_reduction(leaf.op())) {
        pending_[leaf].push_back(term);
      } else {
        into_softmax(leaf, term, leaf.same(settled_weight));
      }
    }
  }

  /// `is_settled` says that the term's share of delta has been counted already.
  void into_softmax(const Expr& leaf, const Term& term, bool is_settled) {
    const auto scaled = [&](const Expr& factor) {
      return Term{term.axes, simplify(term.value * tape_.recall(factor, term.mask)), term.mask};
    };
    if (const Expr softmax = softmax_of_lse(leaf); softmax.defined())
      return inflows_[softmax].delta.push_back(scaled(-1.0));
    Inflow& inflow = inflows_[leaf[0]];
    if (leaf.op() == Op::SoftmaxMax) return inflow.peak.push_back(term);
    if (leaf.op() == Op::SoftmaxSum) {
      // The sum is taken relative to the peak.
      inflow.delta.push_back(scaled(-leaf));
      return inflow.peak.push_back(scaled(-leaf));
    }
    Term visible = term;
    visible.mask = term.mask && tape_.recall(leaf[2]);
    pending_[leaf].push_back(visible);
    if (!is_settled)
      inflow.delta.push_back({term.axes, tape_.recall(leaf, visible.mask) * term.value, visible.mask});
  }

  void through_func(const FuncDecl& func) {
    if (!activity_.of(func.name)) return;
    std::vector<FuncDecl> parts = std::exchange(parts_[func.name], {});
    const bool is_seeded = std::ranges::count(derivation_.outputs, func.name) > 0;
    if (!is_seeded && parts.empty()) return;
    std::string source = gradient_name(func.name);
    if (!parts.empty()) {
      FuncDecl gathered = add_up(std::move(parts), is_seeded ? source : "");
      gathered.name = source = names_.fresh(source);
      gathered.dtype = func.dtype;
      define(std::move(gathered));
    }
    Exprs axes = free_axes(func.indices);
    propagate(func.value, {axes, Expr::make(Op::Read, Type::Real, func.indices, source)});
  }

  void through_node(const Expr& node) {
    if (node.op() == Op::Softmax) return through_softmax(node);
    const std::vector<Term> terms = std::exchange(pending_[node], {});
    if (terms.empty()) return;
    Term gradient = total(terms, in_order_of(terms[0].axes, node));
    if (is_worth_storing(gradient, terms, node))
      gradient = store("grad_" + model_->name + "_part", gradient, model_->dtype);
    if (node.op() == Op::Sum) return through_sum(node, gradient);
    if (node.op() == Op::MaxOver) return through_maximum(node[0], node[1], node[2], -kInfinity, gradient);
    const Expr& softmax = node[0];
    if (node.depends_on(softmax[0]) && node[1].same(softmax[1]) && node[2].same(softmax[2]))
      return inflows_[softmax].weights.push_back(gradient);
    propagate(node[1], {gradient.axes, tape_.recall(node, gradient.mask) * gradient.value, gradient.mask});
  }

  static Exprs in_order_of(const Exprs& axes, const Expr& node) { return intersect(axes, node.free_axes()); }

  /// A gradient is stored if it takes a loop of its own, or is computed and no larger than the func that it
  /// serves. That of a score or a weight is neither.
  bool is_worth_storing(const Term& gradient, const std::vector<Term>& terms, const Expr& node) const {
    const auto is_long = [&](const Expr& axis) { return !is_short(axis, forward_); };
    for (const Term& term : terms) {
      if (std::ranges::any_of(subtract(term.axes, gradient.axes), is_long)) return true;
    }
    Exprs factors = flatten(gradient.value, Op::Mul);
    std::erase_if(factors, [](const Expr& e) { return e.free_axes().empty(); });
    const bool is_plain = factors.size() <= 1 && (factors.empty() || factors[0].op() == Op::Read);
    return !is_plain && node.op() != Op::SoftmaxWeight &&
           subtract(gradient.axes, free_axes(model_->indices)).empty();
  }

  void through_sum(const Expr& node, const Term& gradient) {
    const Term inside{unite(gradient.axes, {node[0]}), gradient.value,
                      gradient.mask && tape_.recall(taking_part(node))};
    Expr weight = online_weight(node);
    if (weight.defined() && contains(leaves_of(Reduction::of(node).value), weight)) weight = {};
    if (weight.defined() && needs_exact_delta(weight[0])) weight = {};
    // The sum over j of weight * its gradient equals the sum over e of out * its gradient, which is far
    // shorter.
    if (weight.defined() && activity_.of(weight))
      inflows_[weight[0]].delta.push_back(
          {gradient.axes, gradient.value * tape_.recall(node), gradient.mask});
    propagate(node[1], inside, weight);
  }

  /// A row's gradients of scores add up to zero, unless delta comes from a rounded output. A term of the
  /// scores that is the same tensor element all along the row, such as a slope, would gather that error,
  /// magnified by whatever multiplies it.
  bool needs_exact_delta(const Expr& softmax) const {
    return size_of(model_->dtype) <= 2 && std::ranges::any_of(leaves_of(softmax[1]), [&](const Expr& leaf) {
             return activity_.of(leaf) && !leaf.depends_on(softmax[0]);
           });
  }

  void through_softmax(const Expr& node) {
    const auto found = inflows_.find(node);
    if (found == inflows_.end()) return;
    const Inflow inflow = found->second;
    const Exprs rows = in_order_of((inflow.delta.empty() ? inflow.peak : inflow.delta)[0].axes, node);
    if (!inflow.peak.empty()) through_maximum(node[0], node[1], node[2], node[3], total(inflow.peak, rows));
    if (inflow.delta.empty()) return;

    const Expr delta = store("delta", total(inflow.delta, rows), real_).value;
    const Expr visible = tape_.recall(node[2]);
    Expr excess = -delta;
    if (!inflow.weights.empty()) {
      Term own = add_terms(inflow.weights);
      own.mask = all_of(subtract(flatten(own.mask, Op::And), flatten(visible, Op::And)));
      excess = own.masked() - delta;
    }
    const Expr weight = Expr::make(Op::SoftmaxWeight, Type::Real, {node, node[1], node[2]});
    propagate(node[1], {unite(rows, {node[0]}), tape_.recall(weight, visible) * excess, visible});
    propagate(node[3], {rows, tape_.share_of(tape_.recall(node[3]), node) * -delta});
  }

  /// Ties share the gradient evenly. The values are computed again wherever they are needed, maybe in another
  /// order, so a value wins if it is nearer to the largest than to the runner-up.
  void through_maximum(const Expr& axis, const Expr& value, const Expr& where, const Expr& rival,
                       const Term& gradient) {
    const Exprs& rows = gradient.axes;
    const Expr visible = tape_.recall(where);
    const Expr own = tape_.recall(value, visible);
    const auto over_row = [&](Op op, const Expr& e) {
      return Expr::make(op, Type::Real, {axis, e, visible});
    };
    const auto keep = [&](const std::string& hint, const Expr& e) {
      return store(hint, {rows, e}, real_).value;
    };
    const Expr other = rival.is_const() ? rival : keep("compared", tape_.recall(rival));
    const Expr top = keep("top", max(other, over_row(Op::MaxOver, own)));
    const Expr other_wins = other == top && top != -kInfinity;
    const Expr ties = keep("ties", over_row(Op::Sum, select(own >= top, 1.0, 0.0)) + to_real(other_wins));
    Expr wins = own >= top;
    if (has_reduction(own)) {
      const Expr second = over_row(Op::MaxOver, select(own < top, own, -kInfinity));
      wins = wins || own > keep("threshold", 0.5 * top + 0.5 * second);
    }
    const Expr each = store("grad_top", {rows, gradient.value / max(ties, 1.0), gradient.mask}, real_).value;
    propagate(value, {unite(rows, {axis}), each, visible && wins && top != -kInfinity});
    propagate(rival, {rows, each, other_wins});
  }

  /// One definition, as yet unnamed, for the sum of `parts` and of the tensor `given`, if that names one.
  FuncDecl add_up(std::vector<FuncDecl> parts, const std::string& given) {
    if (parts.size() == 1 && given.empty()) return parts[0];
    const auto model = std::ranges::find_if(parts, &FuncDecl::is_total);
    FuncDecl whole = model != parts.end() ? *model : everywhere(parts[0].shape);
    whole.value = given.empty() ? Expr(0.0) : Expr::make(Op::Read, Type::Real, whole.indices, given);
    for (FuncDecl& part : parts) {
      Expr value;
      if (part.is_total()) {
        ExprMap<Expr> renamed;
        for (size_t n = 0; n < part.indices.size(); ++n) renamed[part.indices[n]] = whole.indices[n];
        value = substitute(part.value, renamed);
      } else {
        part.name = names_.fresh(part.name);
        value = define(part).with(whole.indices);
      }
      whole.value = whole.value.is(0) ? value : whole.value + value;
    }
    return whole;
  }

  static FuncDecl everywhere(const Exprs& shape) {
    FuncDecl func{.placement = Placement::Stored, .shape = shape, .value = 0.0};
    for (const Expr& extent : shape)
      func.indices.push_back(Axis("n" + std::to_string(func.indices.size()), extent));
    return func;
  }

  void define_gradient(const InputDecl& input, bool adds) {
    std::vector<FuncDecl> parts = std::exchange(parts_[input.name], {});
    if (parts.empty()) parts = {everywhere(input.shape)};
    const std::string prior = adds ? prior_name(input.name) : "";
    FuncDecl gradient = add_up(std::move(parts), prior);
    gradient.name = gradient_name(input.name);
    gradient.placement = Placement::Output;
    gradient.dtype = input.dtype;
    gradient.overwrites = prior;
    define(std::move(gradient));
  }

  const Derivation& derivation_;
  const DType real_ = derivation_.original.real_type();
  const Algorithm forward_;
  const Activity activity_;
  Names names_;
  const Tape tape_;
  std::vector<FuncDecl> funcs_;
  /// The forward func whose nodes are being swept.
  const FuncDecl* model_ = nullptr;
  ExprMap<std::vector<Term>> pending_;
  ExprMap<Inflow> inflows_;
  /// For each tensor, definitions whose sum is its gradient.
  std::map<std::string, std::vector<FuncDecl>> parts_;
};

}  // namespace

std::vector<FuncDecl> backpropagate(const Derivation& derivation,
                                    const std::vector<std::string>& accumulated) {
  return Sweep(derivation, accumulated).funcs();
}

bool reaches(const Algorithm& algorithm, const std::string& from, const std::string& to) {
  return Activity(algorithm, {from}).of(to);
}

}  // namespace attnc::gradient
