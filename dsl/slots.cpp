#include "attnc/dsl/slots.h"

#include <algorithm>

#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// The rule for a store at `target`, which reads its position with `read`.
DistinctSlots rule_of(const Expr& target, const Expr& read) {
  const Expr without_it = substitute(target, {{read, 0}});
  DistinctSlots rule{read.name()};
  for (size_t axis = 0; axis < read.operands().size(); ++axis) {
    if (!intersect(read[axis].free_axes(), without_it.free_axes()).empty()) rule.apart.push_back(axis);
  }
  return rule;
}

}  // namespace

std::optional<std::pair<Shape, Shape>> DistinctSlots::find_repeat(
    const Tensor& slots, const std::function<bool(const Shape&)>& is_used) const {
  struct Entry {
    int64_t group;
    double slot;
    int64_t number;
    auto operator<=>(const Entry&) const = default;
  };
  std::vector<Entry> entries;
  Shape index(slots.rank());
  for (int64_t number = 0; number < slots.size(); ++number, advance(index, slots.shape())) {
    const double slot = slots.get(index);
    if (!(slot >= 0) || (is_used && !is_used(index))) continue;
    int64_t group = 0;
    for (const size_t axis : apart) group = group * slots.shape()[axis] + index[axis];
    entries.push_back({group, slot, number});
  }
  std::sort(entries.begin(), entries.end());
  const auto first = std::ranges::adjacent_find(
      entries, [](const Entry& a, const Entry& b) { return a.group == b.group && a.slot == b.slot; });
  if (first == entries.end()) return std::nullopt;
  const auto place_of = [&](int64_t number) {
    Shape place(slots.rank());
    while (number-- > 0) advance(place, slots.shape());
    return place;
  };
  return std::pair(place_of(first[0].number), place_of(first[1].number));
}

std::vector<DistinctSlots> distinct_slots(const Algorithm& algorithm) {
  std::vector<DistinctSlots> rules;
  for (const InputDecl& input : algorithm.inputs) {
    if (input.domain.kind != Domain::Kind::Slots) continue;
    for (const FuncDecl& func : algorithm.funcs) {
      for (const Expr& read : reads_in(func.element(), input.name)) {
        const DistinctSlots rule = rule_of(func.element(), read);
        const auto is_same = [&](const DistinctSlots& other) {
          return other.input == rule.input && other.apart == rule.apart;
        };
        if (std::ranges::none_of(rules, is_same)) rules.push_back(rule);
      }
    }
  }
  return rules;
}

}  // namespace attnc
