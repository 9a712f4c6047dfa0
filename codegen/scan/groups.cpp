#include "attnc/codegen/scan/groups.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {
namespace {

using Tensors = std::set<std::string>;

Tensors sources_of(const FuncDecl& func) {
  Tensors names;
  for (const Expr& root : unite({func.value, func.initial.defined() ? func.initial : 0}, func.indices)) {
    visit(root, [&](const Expr& e) {
      if (e.op() == Op::Read && e.name() != func.name) names.insert(e.name());
      return true;
    });
  }
  return names;
}

bool needs(const FuncDecl& func, const std::string& wanted, const Algorithm& algorithm) {
  Tensors needed = sources_of(func);
  for (const FuncDecl& other : algorithm.funcs | std::views::reverse) {
    if (needed.contains(other.name)) needed.merge(sources_of(other));
  }
  return needed.contains(wanted);
}

/// Whether `scan` reads the group's states as it goes, and needs nothing else from them. A state with fewer
/// axes is no larger than an operand, so it is left to be read out.
bool belongs_to(const FuncDecl& scan, const Group& group, const Algorithm& algorithm) {
  const auto is_timely = [&](const std::string& name) {
    const FuncDecl& other = *algorithm.find_func(name);
    return other.indices[0].same(scan.indices[0]) && other.indices.size() >= scan.indices.size() &&
           std::ranges::all_of(reads_in(scan.value, name),
                               [&](const Expr& read) { return is_at_step(read, other); });
  };
  const auto is_detour = [&](const std::string& source) {
    const FuncDecl* func = group.has_scan(source) ? nullptr : algorithm.find_func(source);
    return func != nullptr && std::ranges::any_of(group.scans, [&](const std::string& name) {
             return needs(*func, name, algorithm);
           });
  };
  return group.reads_state(scan.value) && !group.reads_state(scan.initial) &&
         std::ranges::all_of(group.scans, is_timely) && std::ranges::none_of(sources_of(scan), is_detour);
}

class Isolator {
 public:
  Isolator(Group& group, Algorithm& algorithm, Names& names)
      : group_(group), algorithm_(algorithm), names_(names) {}

  void isolate() {
    for (const std::string& name : group_.scans) {
      const FuncDecl& scan = *algorithm_.find_func(name);
      const Expr& time = scan.indices[0];
      FuncDecl last = laid_out(names_.fresh(name + "_last"), state_axes(scan),
                               element_at(scan, time, time.extent() - 1), algorithm_);
      last.placement = Placement::Auto;
      group_.finals.push_back(last.name);
      added_.push_back(std::move(last));
    }
    std::vector<FuncDecl> funcs = algorithm_.funcs;
    for (FuncDecl& func : funcs) {
      if (group_.has_scan(func.name)) continue;
      for (Expr& index : func.indices) index = read_out(index);
      func.value = read_out(func.value);
      if (func.initial.defined()) func.initial = read_out(func.initial);
    }
    funcs.insert(funcs.begin(), added_.begin(), added_.end());
    algorithm_.funcs = std::move(funcs);
  }

 private:
  bool is_state(const Expr& e) const { return e.op() == Op::Read && group_.has_scan(e.name()); }

  Expr read_out(const Expr& root) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      if (!group_.reads_state(e)) return e;
      if (is_state(e)) return from_state(e);
      if (!is_smallest_reduction(e)) return {};
      if (const Expr parts = split_sum(e); parts.defined()) return read_out(parts);
      Exprs inside;
      Exprs outside;
      for (const Expr& factor : e.op() == Op::Sum ? flatten(e[1], Op::Mul) : Exprs{e[1]})
        (factor.depends_on(e[0]) || group_.reads_state(factor) ? inside : outside).push_back(factor);
      const Expr read = readout_of(e.with({e[0], product_of(inside, Type::Real), e[2]}));
      return read.defined() ? simplify(read * product_of(outside, Type::Real)) : Expr();
    });
  }

  /// A sum of `x * (state + y)` as two, of which only one reads the state. Undefined for any other.
  Expr split_sum(const Expr& e) const {
    if (e.op() != Op::Sum || !e[2].is(true)) return {};
    const Exprs factors = flatten(e[1], Op::Mul);
    const auto reads_state = [&](const Expr& part) { return group_.reads_state(part); };
    const auto place = std::ranges::find_if(factors, reads_state);
    const Expr& both = *place;
    if (std::ranges::count_if(factors, reads_state) > 1 || (both.op() != Op::Add && both.op() != Op::Sub) ||
        std::ranges::all_of(both.operands(), reads_state))
      return {};
    Exprs sums;
    for (const Expr& term : both.operands()) {
      Exprs own = factors;
      own[place - factors.begin()] = term;
      sums.push_back(summed({e[0]}, product_of(own, Type::Real)));
    }
    return both.with(sums);
  }

  bool is_smallest_reduction(const Expr& e) const {
    if ((e.op() != Op::Sum && e.op() != Op::MaxOver) || !is_short(e[0], algorithm_) ||
        online_weight(e).defined())
      return false;
    return !any_node(e[1] + to_real(e[2]), [&](const Expr& part) {
      const FuncDecl* func = part.op() == Op::Read ? algorithm_.find_func(part.name()) : nullptr;
      if (func != nullptr) return func->placement == Placement::Scan && !is_state(part);
      return is_reduction(part.op()) && group_.reads_state(part);
    });
  }

  Expr from_state(const Expr& read) {
    const FuncDecl& scan = *algorithm_.find_func(read.name());
    Exprs indices;
    for (const Expr& index : read.operands()) indices.push_back(read_out(index));
    ExprMap<Expr> position;
    Expr inside = true;
    for (size_t n = 1; n < indices.size(); ++n) {
      position[scan.indices[n]] = indices[n];
      if (!indices[n].same(scan.indices[n])) inside = inside && 0 <= indices[n] && indices[n] < scan.shape[n];
    }
    const Expr steps = substitute(scan.indices[0].extent(), position);
    if (simplify(indices[0] == steps - 1).is(true)) {
      const size_t place = std::ranges::find(group_.scans, scan.name) - group_.scans.begin();
      return substitute(added_[place].element(), position);
    }
    if (const Expr direct = readout_of(read); direct.defined()) return direct;
    const Expr initial = substitute(scan.initial, position);
    position[scan.indices[0]] = indices[0];
    const Expr history = substitute(readout_of(scan.element()), position);
    return simplify(select(inside && -1 <= indices[0] && indices[0] < steps,
                           select(indices[0] == -1, initial, history), 0.0));
  }

  /// A read of a readout that holds `e`, if the scans' axes can take the place of those that it is read at.
  Expr readout_of(Expr e) {
    const Expr read = collect(e, [&](const Expr& part) { return is_state(part); }).at(0);
    const FuncDecl& scan = *algorithm_.find_func(read.name());
    ExprMap<Expr> own;
    ExprMap<Expr> theirs;
    // The time comes last, since its extent may use the others.
    for (size_t n = scan.indices.size(); n-- > 0;) {
      const Expr& axis = scan.indices[n];
      const Expr index = n == 0 && read[0].op() != Op::Axis ? simplify(read[0] + 1) : read[n];
      if (is_reduction(e.op()) && index.same(e[0])) {
        if (e.depends_on(axis) || !index.extent().same(axis.extent())) return {};
        e = e.with({axis, substitute(e[1], {{index, axis}}), substitute(e[2], {{index, axis}})});
      } else if (index.op() == Op::Axis && !own.contains(index)) {
        if (n == 0 && !simplify(substitute(index.extent(), own)).same(axis.extent())) return {};
        own[index] = axis;
        theirs[axis] = index;
      } else if (is_shared_out(index) && n > 0 && !own.contains(index[0])) {
        const Expr member = unused_axis(index[0].name() + "_member", index[1], {e, scan.value});
        own.insert({{index, axis}, {index[0], axis * index[1] + member}});
        theirs.insert({{axis, index}, {member, index[0] % index[1]}});
      } else {
        return {};
      }
    }
    const auto is_misused = [&](const Expr& axis) {
      return !own.contains(axis) && (contains(scan.indices, axis) || !is_short(axis, algorithm_));
    };
    if (std::ranges::any_of(e.free_axes(), is_misused)) return {};
    const Expr value = simplify(substitute(e, own));
    const auto is_astray = [&](const Expr& part) {
      if (!is_state(part)) return false;
      const FuncDecl& other = *algorithm_.find_func(part.name());
      return !is_at_step(part, other) || !part.same(element_at(other, other.indices[0], part[0]));
    };
    if (any_node(value, is_astray)) return {};
    if (!readouts_.contains(value)) {
      Exprs axes = value.free_axes();
      for (const auto& [axis, index] : theirs) add_unique(axes, axis);
      axes = in_token_order(axes, scan, algorithm_);
      FuncDecl& func =
          added_.emplace_back(laid_out(names_.fresh(scan.name + "_readout"), axes, value, algorithm_));
      func.placement = Placement::Auto;
      group_.readouts.push_back({func.name, axes});
      readouts_[value] = func.element();
    }
    return simplify(substitute(readouts_.at(value), theirs));
  }

  /// As in `h / 4`, where several heads read one state.
  bool is_shared_out(const Expr& index) const {
    return index.op() == Op::Div && index[0].op() == Op::Axis && is_short(Axis("size", index[1]), algorithm_);
  }

  Group& group_;
  Algorithm& algorithm_;
  Names& names_;
  /// The finals, and then the readouts.
  std::vector<FuncDecl> added_;
  ExprMap<Expr> readouts_;
};

}  // namespace

bool Group::has_scan(const std::string& name) const { return std::ranges::count(scans, name) > 0; }

bool Group::reads_state(const Expr& e) const {
  return any_node(e, [&](const Expr& part) { return part.op() == Op::Read && has_scan(part.name()); });
}

std::vector<Group> find_groups(const Algorithm& algorithm) {
  std::vector<Group> groups;
  for (const FuncDecl& func : algorithm.funcs) {
    if (func.placement != Placement::Scan) continue;
    const auto found =
        std::ranges::find_if(groups, [&](const Group& group) { return belongs_to(func, group, algorithm); });
    (found == groups.end() ? groups.emplace_back() : *found).scans.push_back(func.name);
  }
  return groups;
}

void isolate(Group& group, Algorithm& algorithm, Names& names) {
  Isolator(group, algorithm, names).isolate();
}

void remove_group(const Group& group, Algorithm& algorithm) {
  std::erase_if(algorithm.funcs, [&](const FuncDecl& func) {
    return group.has_scan(func.name) || std::ranges::count(group.finals, func.name) > 0 ||
           std::ranges::count(group.readouts, func.name, &Readout::name) > 0;
  });
}

std::vector<FuncDecl> in_order(std::vector<FuncDecl> funcs) {
  std::map<std::string, Tensors> waiting;
  for (const FuncDecl& func : funcs) waiting[func.name] = sources_of(func);
  const auto is_ready = [&](const FuncDecl& func) {
    return std::ranges::none_of(waiting.at(func.name),
                                [&](const std::string& name) { return waiting.contains(name); });
  };
  for (auto place = funcs.begin(); place != funcs.end(); ++place) {
    const auto next = std::find_if(place, funcs.end(), is_ready);
    if (next == funcs.end()) internal_error("the funcs of a scan read each other in a circle");
    std::rotate(place, next, next + 1);
    waiting.erase(place->name);
  }
  Tensors needed;
  for (const FuncDecl& func : funcs | std::views::reverse) {
    if (func.placement == Placement::Output) needed.insert(func.name);
    if (needed.contains(func.name)) needed.merge(sources_of(func));
  }
  std::erase_if(funcs, [&](const FuncDecl& func) { return !needed.contains(func.name); });
  return funcs;
}

}  // namespace attnc::scan
