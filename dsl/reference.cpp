#include "attnc/dsl/reference.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/slots.h"

namespace attnc {
namespace {

/// An expression's value. A softmax has two: its max as `value`, and its `sum`.
struct Result {
  double value = 0;
  double sum = 0;
};

/// Remembers results by the positions of some axes, in bounded space: a new entry may push out an old one.
///
/// The hash is linear with odd weights, so entries along any one axis never collide while they fit. A whole
/// row of scores therefore stays for as long as the row is being read.
class Memo {
 public:
  explicit Memo(size_t rank, size_t capacity = 64)
      : rank_(rank), keys_(capacity * rank, kUnused), results_(capacity) {}

  const Result* find(std::span<const int64_t> key) const {
    const size_t at = place(key);
    return std::ranges::equal(key, key_at(at)) ? &results_[at] : nullptr;
  }

  void put(std::span<const int64_t> key, Result result) {
    if (++puts_ > results_.size() / 2 && results_.size() < kMostEntries) grow();
    const size_t at = place(key);
    std::ranges::copy(key, &keys_[at * rank_]);
    results_[at] = result;
  }

 private:
  static constexpr size_t kMostEntries = size_t{1} << 18;
  static constexpr int64_t kUnused = INT64_MIN;

  size_t place(std::span<const int64_t> key) const {
    uint64_t hash = 0;
    for (const int64_t position : key) hash = hash * 0x9e3779b97f4a7c15 + static_cast<uint64_t>(position);
    return hash & (results_.size() - 1);
  }

  std::span<const int64_t> key_at(size_t at) const { return {&keys_[at * rank_], rank_}; }

  void grow() {
    Memo larger(rank_, results_.size() * 4);
    for (size_t at = 0; at < results_.size(); ++at) {
      if (key_at(at)[0] != kUnused) larger.put(key_at(at), results_[at]);
    }
    larger.puts_ = puts_;
    *this = std::move(larger);
  }

  size_t rank_;
  std::vector<int64_t> keys_;
  std::vector<Result> results_;
  size_t puts_ = 0;
};

struct Definition;
struct Slot;
using Slots = std::vector<Slot*>;

/// One distinct subexpression, with its result at the axes' present positions.
struct Slot {
  Op op = Op::Const;
  /// Whether `result` holds. Moving an axis clears this in its `dependents`.
  bool fresh = false;
  Result result;
  Expr expr;
  Slots operands;
  Slots axes;
  Slots dependents;
  // What a Read reads.
  const Tensor* input = nullptr;
  const Definition* func = nullptr;
  /// Results at earlier positions of `axes`, for slots that are dear to compute.
  std::optional<Memo> memo;
  Shape key;

  void remember_results() {
    if (op != Op::Axis && !axes.empty()) memo.emplace(axes.size());
  }
  int64_t position() const { return static_cast<int64_t>(result.value); }
  void move_to(int64_t to) {
    if (to == position()) return;
    result.value = static_cast<double>(to);
    for (Slot* dependent : dependents) dependent->fresh = false;
  }
};

Shape positions(const Slots& axes) {
  Shape found;
  found.reserve(axes.size());
  for (const Slot* axis : axes) found.push_back(axis->position());
  return found;
}

void move_all(const Slots& axes, const Shape& to) {
  for (size_t n = 0; n < axes.size(); ++n) axes[n]->move_to(to[n]);
}

/// A func, turned around so that an element's index gives the axis positions that define it.
///
/// In `out(offsets(b) + i, h)`, the second index is direct: it is the position of h. The first is computed,
/// so every (b, i) is visited once, and `origins` keeps the one that reaches each of its values.
struct Definition {
  Shape shape;
  double padding = 0;
  /// For an update in place: where the elements that it does not reach come from.
  const Tensor* old = nullptr;
  Slot* value = nullptr;
  Slots axes;
  /// For each index, the axis that it places directly, or null.
  Slots direct;
  /// The axes of the computed indices, and their positions by the values of those indices.
  Slots searched;
  std::map<Shape, Shape> origins;
  /// Set for a scan, which has only `direct` indices.
  std::shared_ptr<struct Recurrence> recurrence;
  /// Set for a func that sorts: all its elements, by their index without the last.
  std::optional<std::map<Shape, Shape>> lists;
};

/// A scan, cut into slices that its update never mixes. Each is stepped only as far as it is read.
struct Recurrence {
  struct Slice {
    /// `now` holds the elements after this step, and `before` those before it.
    int64_t time = -1;
    std::vector<double> before;
    std::vector<double> now;
    /// Once a reader has gone back in time, the states from the time -1 on, for as long as there is room.
    bool remembers = false;
    std::vector<std::vector<double>> past;
  };

  Slot* initial = nullptr;
  /// The state's axes that pick a slice, and those that run within one.
  Slots apart;
  Slots mixed;
  std::map<Shape, Slice> slices;
};

bool is_direct(const Exprs& indices, const Expr& index) {
  const auto uses = [&](const Expr& other) { return other.depends_on(index); };
  return index.op() == Op::Axis && index.extent().free_axes().empty() &&
         std::ranges::count_if(indices, uses) == 1;
}

bool is_inside(std::span<const int64_t> index, const Shape& shape) {
  return std::ranges::equal(index, shape, [](int64_t at, int64_t extent) { return at >= 0 && at < extent; });
}

/// Lets NaN through, from either side.
double larger(double a, double b) { return b > a || std::isnan(b) ? b : a; }

/// A score's share of a softmax, before dividing by the sum. -inf has none, even in a row of nothing else.
double share(double score, double largest) { return score == -kInfinity ? 0 : std::exp(score - largest); }

const Tensor& given_input(const Tensors& inputs, const std::string& name) {
  const auto found = inputs.find(name);
  if (found == inputs.end()) refuse("the input '{}' is missing", name);
  require_on_host(name, found->second);
  return found->second;
}

}  // namespace

class Reference::Evaluator {
 public:
  Evaluator(Algorithm algorithm, Symbols symbols, Tensors inputs)
      : algorithm_(std::move(algorithm)), symbols_(std::move(symbols)), inputs_(std::move(inputs)) {}

  const Algorithm& algorithm() const { return algorithm_; }
  int64_t steps() const { return steps_; }

  Slot& slot(const Expr& e) {
    if (const auto found = slots_.find(e); found != slots_.end()) return found->second;
    if (const Expr stable = as_softplus(e); stable.defined()) return slot(stable);
    Slot made{.op = e.op(), .expr = e};
    for (const Expr& operand : e.operands()) made.operands.push_back(&slot(operand));
    if (is_reduction(e.op())) made.operands[2] = &slot(taking_part(e));
    if (e.op() == Op::Read) find_source(made);
    if (e.is_const() || e.op() == Op::Symbol) made.result.value = evaluate(e, symbols_);
    made.fresh = e.is_const() || e.op() == Op::Symbol || e.op() == Op::Axis;

    Slot& kept = slots_.emplace(e, std::move(made)).first->second;
    for (const Expr& axis : e.free_axes()) {
      kept.axes.push_back(&slot(axis));
      if (e.op() != Op::Axis) kept.axes.back()->dependents.push_back(&kept);
    }
    if (is_reduction(e.op()) || e.op() == Op::SoftmaxWeight) kept.remember_results();
    return kept;
  }

  const Definition& definition(std::string_view name) {
    if (const auto found = definitions_.find(name); found != definitions_.end()) return found->second;
    const FuncDecl* func = algorithm_.find_func(name);
    if (func == nullptr) refuse("{} has no func '{}'", algorithm_.name, name);
    if (func->placement == Placement::Scan) return define_scan(*func);
    return definitions_.emplace(name, func->sorts() ? define_sort(*func) : define(*func)).first->second;
  }

  double value(Slot& slot) {
    if (!slot.fresh) refresh(slot);
    return slot.result.value;
  }

  double element(const Definition& func, std::span<const int64_t> index) {
    if (func.recurrence) return scanned(func, index);
    if (!is_inside(index, func.shape)) return 0;
    if (func.lists) return listed(*func.lists, index);
    const auto unreached = [&] { return func.old != nullptr ? func.old->get(index) : func.padding; };
    Shape computed;
    for (size_t n = 0; n < index.size(); ++n) {
      if (func.direct[n] == nullptr) {
        computed.push_back(index[n]);
      } else if (index[n] >= extent(*func.direct[n])) {
        return unreached();
      }
    }
    const auto origin = func.origins.find(computed);
    if (origin == func.origins.end()) return unreached();

    // The reader may be using the same axes.
    const Shape before = positions(func.axes);
    move_all(func.searched, origin->second);
    for (size_t n = 0; n < index.size(); ++n) {
      if (func.direct[n] != nullptr) func.direct[n]->move_to(index[n]);
    }
    const double result = value(*func.value);
    move_all(func.axes, before);
    return result;
  }

 private:
  void find_source(Slot& read) {
    const std::string& name = read.expr.name();
    if (algorithm_.find_input(name) != nullptr) {
      read.input = &given_input(inputs_, name);
    } else {
      read.func = &definition(name);
    }
  }

  Definition define(const FuncDecl& decl) {
    Definition func{.padding = decl.padding, .value = &slot(decl.value)};
    if (decl.in_place) func.old = &given_input(inputs_, decl.overwrites);
    func.value->remember_results();
    for (const Expr& entry : decl.shape) func.shape.push_back(integer(slot(entry)));
    for (const Expr& axis : free_axes(decl.indices)) func.axes.push_back(&slot(axis));
    Exprs computed;
    for (const Expr& index : decl.indices) {
      func.direct.push_back(is_direct(decl.indices, index) ? &slot(index) : nullptr);
      if (func.direct.back() == nullptr) computed.push_back(index);
    }
    for (const Expr& axis : free_axes(computed)) func.searched.push_back(&slot(axis));
    sweep_all(func.searched, [&] {
      Shape reached;
      for (const Expr& index : computed) reached.push_back(integer(slot(index)));
      func.origins.emplace(std::move(reached), positions(func.searched));
    });
    return func;
  }

  Definition define_sort(const FuncDecl& decl) {
    Definition func{.lists = std::map<Shape, Shape>{}};
    for (const Expr& entry : decl.shape) func.shape.push_back(integer(slot(entry)));
    for (const Expr& axis : free_axes(unite(decl.indices, {decl.value}))) func.axes.push_back(&slot(axis));
    std::map<Shape, std::multimap<int64_t, int64_t>> sorted;
    sweep_all(func.axes, [&] {
      Shape outer;
      for (size_t n = 0; n + 1 < decl.indices.size(); ++n) outer.push_back(integer(slot(decl.indices[n])));
      if (const int64_t key = integer(slot(decl.value)); key >= 0)
        sorted[outer].emplace(key, integer(slot(decl.indices.back())));
    });
    for (const auto& [outer, entries] : sorted) {
      Shape& list = (*func.lists)[outer];
      int64_t before = 0;
      for (const auto& [key, position] : entries) {
        decl.placement == Placement::Sorted ? list.push_back(position) : list.resize(key + 1, before);
        ++before;
      }
      if (decl.placement == Placement::Starts) list.resize(func.shape.back(), before);
    }
    return func;
  }

  static double listed(const std::map<Shape, Shape>& lists, std::span<const int64_t> index) {
    const auto list = lists.find({index.begin(), index.end() - 1});
    const bool is_listed = list != lists.end() && index.back() < std::ssize(list->second);
    return is_listed ? static_cast<double>(list->second[index.back()]) : 0;
  }

  /// The definition is entered first, since its update reads it.
  const Definition& define_scan(const FuncDecl& decl) {
    Definition& func = definitions_[decl.name];
    func.recurrence = std::make_shared<Recurrence>();
    for (const Expr& axis : decl.indices) func.axes.push_back(&slot(axis));
    for (size_t n = 1; n < decl.indices.size(); ++n) {
      const Expr& axis = decl.indices[n];
      const bool is_mixed = any_node(decl.value, [&](const Expr& e) {
        if (is_reduction(e.op())) return e[0].same(axis) && !reads_in(e, decl.name).empty();
        return e.op() == Op::Read && e.name() == decl.name && !e[n].same(axis);
      });
      (is_mixed ? func.recurrence->mixed : func.recurrence->apart).push_back(func.axes[n]);
      func.shape.push_back(integer(slot(decl.shape[n])));
    }
    func.recurrence->initial = &slot(decl.initial);
    func.value = &slot(decl.value);
    return func;
  }

  double scanned(const Definition& func, std::span<const int64_t> index) {
    if (!is_inside(index.subspan(1), func.shape) || index[0] < -1) return 0;
    Recurrence& scan = *func.recurrence;
    Shape key;
    int64_t place = 0;
    for (size_t n = 1; n < index.size(); ++n) {
      if (std::ranges::count(scan.apart, func.axes[n]) > 0) {
        key.push_back(index[n]);
      } else {
        place = place * func.shape[n - 1] + index[n];
      }
    }
    Recurrence::Slice& slice = scan.slices[key];
    if (index[0] + 1 < std::ssize(slice.past)) return slice.past[index[0] + 1][place];
    const bool is_at_hand = !slice.now.empty() && (index[0] == slice.time || index[0] == slice.time - 1);
    if (!is_at_hand && !step_to(func, slice, index)) return 0;
    return (index[0] == slice.time ? slice.now : slice.before)[place];
  }

  /// Brings a slice to the time of `index`, from the start if it is past that. False if the scan ends
  /// earlier.
  bool step_to(const Definition& func, Recurrence::Slice& slice, std::span<const int64_t> index) {
    const Recurrence& scan = *func.recurrence;
    Slot& time = *func.axes[0];
    const auto elements = [&](Slot& formula) {
      std::vector<double> values;
      sweep_all(scan.mixed, [&] { values.push_back(value(formula)); });
      steps_ += std::ssize(values);
      return values;
    };
    const Shape before = positions(func.axes);
    move_all(func.axes, {index.begin(), index.end()});
    const bool exists = index[0] < std::max<int64_t>(extent(time), 0);
    if (exists && (slice.now.empty() || slice.time > index[0])) {
      slice.remembers = !slice.now.empty();
      slice.time = std::ssize(slice.past) - (slice.past.empty() ? 1 : 2);
      slice.now = slice.past.empty() ? elements(*scan.initial) : slice.past.back();
    }
    while (exists && slice.time < index[0]) {
      if (slice.remembers && slice.time + 1 == std::ssize(slice.past) && remembered_ < kMostRemembered)
        remembered_ += slice.past.emplace_back(slice.now).size();
      time.move_to(slice.time + 1);
      slice.before = std::exchange(slice.now, elements(*func.value));
      ++slice.time;
    }
    move_all(func.axes, before);
    return exists;
  }

  /// An integer slot's value. One past 2^62 is outside every tensor, so it may as well stop there.
  int64_t integer(Slot& slot) { return static_cast<int64_t>(std::clamp(value(slot), -0x1p62, 0x1p62)); }
  int64_t extent(const Slot& axis) { return integer(*axis.operands[0]); }

  template <typename Body>
  void sweep(Slot& axis, const Body& body) {
    const int64_t before = axis.position();
    const int64_t count = extent(axis);
    for (int64_t at = 0; at < count; ++at) {
      axis.move_to(at);
      body();
    }
    axis.move_to(before);
  }

  void sweep_all(std::span<Slot* const> axes, const std::function<void()>& body) {
    if (axes.empty()) return body();
    sweep(*axes[0], [&] { sweep_all(axes.subspan(1), body); });
  }

  /// Calls `take` with a reduction's operand at each position that takes part.
  template <typename Take>
  void for_each_term(const Slot& reduction, const Take& take) {
    sweep(*reduction.operands[0], [&] {
      ++steps_;
      if (value(*reduction.operands[2]) != 0) take(value(*reduction.operands[1]));
    });
  }

  void refresh(Slot& slot) {
    slot.result = slot.memo ? recall(slot, *slot.memo) : compute(slot);
    slot.fresh = true;
  }

  Result recall(Slot& slot, Memo& memo) {
    slot.key.clear();
    for (const Slot* axis : slot.axes) slot.key.push_back(axis->position());
    if (const Result* known = memo.find(slot.key)) return *known;
    // Reading a scan may take it through earlier steps, which use this slot too.
    const Shape key = slot.key;
    const Result result = compute(slot);
    memo.put(key, result);
    return result;
  }

  Result compute(const Slot& slot) {
    const Slots& operands = slot.operands;
    switch (slot.op) {
      case Op::Read: return {read(slot)};
      case Op::And: return {value(*operands[0]) != 0 ? value(*operands[1]) : 0};
      case Op::Or: return {value(*operands[0]) != 0 ? 1 : value(*operands[1])};
      case Op::Select: return {value(*operands[value(*operands[0]) != 0 ? 1 : 2])};
      case Op::Sum: return {total(slot)};
      case Op::MaxOver: return {largest(slot, -kInfinity)};
      case Op::Softmax: return softmax_state(slot);
      case Op::SoftmaxMax: return {value(*operands[0])};
      case Op::SoftmaxSum: return {softmax_sum(*operands[0])};
      case Op::SoftmaxWeight: return {weight(slot)};
      case Op::TopK: return {rank(slot)};
      case Op::Ranked: return {ranked(slot)};
      default: return {pointwise(slot)};
    }
  }

  double pointwise(const Slot& slot) {
    std::array<double, 3> operands{};
    for (size_t n = 0; n < slot.operands.size(); ++n) operands[n] = value(*slot.operands[n]);
    return apply_op(slot.expr, operands);
  }

  double read(const Slot& slot) {
    std::array<int64_t, kMaxRank> storage;
    const std::span<int64_t> index(storage.data(), slot.operands.size());
    for (size_t n = 0; n < index.size(); ++n) index[n] = integer(*slot.operands[n]);
    if (slot.func != nullptr) return element(*slot.func, index);
    return is_inside(index, slot.input->shape()) ? slot.input->get(index) : 0;
  }

  double total(const Slot& reduction) {
    double sum = 0;
    for_each_term(reduction, [&](double term) { sum += term; });
    return sum;
  }

  double largest(const Slot& reduction, double start) {
    for_each_term(reduction, [&](double term) { start = larger(start, term); });
    return start;
  }

  Result softmax_state(const Slot& softmax) {
    const double sink = value(*softmax.operands[3]);
    const double top = largest(softmax, sink);
    double sum = share(sink, top);
    for_each_term(softmax, [&](double score) { sum += share(score, top); });
    return {top, sum};
  }

  double softmax_sum(Slot& softmax) {
    if (!softmax.fresh) refresh(softmax);
    return softmax.result.sum;
  }

  double weight(const Slot& slot) {
    if (value(*slot.operands[2]) == 0) return 0;
    Slot& softmax = *slot.operands[0];
    const double sum = softmax_sum(softmax);
    return sum == 0 ? 0 : share(value(*slot.operands[1]), value(softmax)) / sum;
  }

  /// Adds the best positions to `rankings_`, and gives their place there.
  double rank(const Slot& top) {
    std::vector<std::pair<double, int64_t>> entries;
    for_each_term(top, [&](double term) {
      if (term > -kInfinity) entries.emplace_back(-term, top.operands[0]->position());
    });
    std::ranges::sort(entries);
    const int64_t count = integer(*top.operands[3]);
    // A stage has it as a real: the position whose rank stands in the place of the count.
    if (top.expr.type() == Type::Real)
      return count < std::ssize(entries) ? static_cast<double>(entries[count].second) : -1;
    entries.resize(std::clamp<int64_t>(count, 0, std::ssize(entries)));
    Shape& ranking = rankings_.emplace_back();
    for (const auto& [negated, position] : entries) ranking.push_back(position);
    return static_cast<double>(rankings_.size() - 1);
  }

  double ranked(const Slot& slot) {
    const int64_t place = integer(*slot.operands[0]);
    const int64_t rank = integer(*slot.operands[1]);
    const Shape& ranking = rankings_[place];
    return rank >= 0 && rank < std::ssize(ranking) ? static_cast<double>(ranking[rank]) : -1;
  }

  Algorithm algorithm_;
  Symbols symbols_;
  Tensors inputs_;
  // Slots and definitions point at each other, which node-based maps allow.
  ExprMap<Slot> slots_;
  std::map<std::string, Definition, std::less<>> definitions_;
  std::vector<Shape> rankings_;
  int64_t steps_ = 0;
  /// The elements of past states that scans keep.
  static constexpr size_t kMostRemembered = size_t{1} << 24;
  size_t remembered_ = 0;
};

Reference::Reference(const Algorithm& algorithm, const Symbols& symbols, const Tensors& inputs)
    : evaluator_(std::make_unique<Evaluator>(algorithm, symbols, inputs)) {}

Reference::~Reference() = default;

Tensors Reference::outputs() {
  Tensors outputs;
  for (const FuncDecl* output : evaluator_->algorithm().outputs()) {
    const Definition& func = evaluator_->definition(output->name);
    const Tensor tensor = Tensor::empty(DType::F64, func.shape);
    Shape index(tensor.rank());
    for (bool more = tensor.size() > 0; more; more = advance(index, func.shape)) {
      tensor.set(index, evaluator_->element(func, index));
    }
    outputs.emplace(output->name, tensor);
  }
  return outputs;
}

double Reference::element(std::string_view func, std::span<const int64_t> index) {
  return evaluator_->element(evaluator_->definition(func), index);
}

double Reference::value(const Expr& e, const Point& point) {
  Slot& slot = evaluator_->slot(e);
  for (Slot* axis : slot.axes) {
    const auto found = point.find(axis->expr);
    if (found == point.end()) refuse("the axis '{}' has no position here", axis->expr.name());
    axis->move_to(found->second);
  }
  return evaluator_->value(slot);
}

int64_t Reference::steps() const { return evaluator_->steps(); }

Expr taking_part(const Expr& reduction) {
  Expr mask = reduction[2];
  if (reduction.op() != Op::Sum) return mask;
  for (const Expr& factor : flatten(reduction[1], Op::Mul)) {
    if (factor.op() == Op::SoftmaxWeight) mask = mask && factor[2];
  }
  return mask;
}

namespace {

/// An entry as it is stored: a double would round a wild i64.
std::string print_entry(const Tensor& tensor, const Shape& index) {
  if (tensor.dtype() != DType::I64) return fmt::format("{}", tensor.get(index));
  int64_t entry = 0;
  std::memcpy(&entry, tensor.address(index), sizeof entry);
  return std::to_string(entry);
}

/// A limit's value, and where that comes from, as in "7 (pages - 1)".
std::string print_limit(const Expr& limit, double value) {
  return limit.is_const() ? to_string(limit) : fmt::format("{} ({})", value, to_string(limit));
}

bool is_used(const Domain& domain, const Shape& index, Reference& reference) {
  Point point;
  for (size_t n = 0; n < domain.axes.size(); ++n) point[domain.axes[n]] = index[n];
  return reference.value(domain.where, point) != 0;
}

void check_domain(const InputDecl& input, const Tensor& tensor, Reference& reference) {
  const Domain& domain = input.domain;
  const bool is_offsets = domain.kind == Domain::Kind::Offsets;
  const double low = reference.value(domain.low);
  const double high = reference.value(domain.high);
  Shape index(tensor.rank());
  const auto refuse_entry = [&](const std::string& wanted) {
    refuse("'{}' has {} at [{}], but {}", input.name, print_entry(tensor, index), fmt::join(index, ", "),
           wanted);
  };

  double previous = 0;
  for (bool more = tensor.size() > 0; more; more = advance(index, tensor.shape())) {
    const double entry = tensor.get(index);
    if (is_offsets) {
      if (index[0] == 0 && entry != 0) refuse_entry("offsets must start at 0");
      if (!(entry >= previous))
        refuse_entry(fmt::format("offsets must never fall, and it follows {}", previous));
      if (entry > high) refuse_entry("offsets must end at or before " + print_limit(domain.high, high));
      previous = entry;
    } else if (!(entry >= low && entry <= high) && is_used(domain, index, reference)) {
      refuse_entry(fmt::format("it must be from {} to {}", print_limit(domain.low, low),
                               print_limit(domain.high, high)));
    }
  }
}

}  // namespace

void check_domains(const Algorithm& algorithm, const Symbols& symbols, const Tensors& inputs) {
  Reference reference(algorithm, symbols, inputs);
  for (const InputDecl& input : algorithm.inputs) {
    if (input.domain.kind != Domain::Kind::Any)
      check_domain(input, given_input(inputs, input.name), reference);
  }
  for (const DistinctSlots& rule : distinct_slots(algorithm)) {
    const Tensor& slots = given_input(inputs, rule.input);
    const Domain& domain = algorithm.find_input(rule.input)->domain;
    if (const auto twice =
            rule.find_repeat(slots, [&](const Shape& at) { return is_used(domain, at, reference); })) {
      refuse("'{}' has {} at both [{}] and [{}], but no slot may be given twice", rule.input,
             print_entry(slots, twice->first), fmt::join(twice->first, ", "), fmt::join(twice->second, ", "));
    }
  }
}

}  // namespace attnc
