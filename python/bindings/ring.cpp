// Cuts one block out of a spec's queries by keys, so that ring attention can run any spec a block at a time.

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "bindings.h"

namespace attnc::python {
namespace {

/// The queries or the keys of a block.
struct Side {
  /// A dimension: how many the block has.
  const char* count;
  /// A parameter: the first one's position in the whole sequence.
  const char* start;
  /// An input that is never read. Its one extent is the whole sequence's.
  const char* whole;
};
constexpr Side kQueries{"block_queries", "first_query", "all_queries"};
constexpr Side kKeys{"block_keys", "first_key", "all_keys"};
constexpr const char* kWithSink = "with_sink";
constexpr size_t kTokenAxis = 2;

class BlockCutter {
 public:
  explicit BlockCutter(Algorithm algorithm) : algorithm_(std::move(algorithm)) {}

  Algorithm cut(const Options& given) {
    find_softmax();
    declare(kQueries, "q", given);
    declare(kKeys, "k", given);
    add_param(kWithSink, given);
    cut_input("q", kQueries);
    cut_input("k", kKeys);
    cut_input("v", kKeys);
    for (FuncDecl& func : algorithm_.funcs) cut_func(func);
    return algorithm_;
  }

 private:
  [[noreturn]] void cannot(const std::string& cause) const {
    refuse("ring attention cannot split {}: {}", algorithm_.name, cause);
  }

  /// Blocks can be joined by their `lse` only if `out` is linear in the weights of that same softmax.
  void find_softmax() {
    const FuncDecl* out = algorithm_.find_func("out");
    const FuncDecl* lse = algorithm_.find_func("lse");
    if (out == nullptr || lse == nullptr || algorithm_.outputs().size() != 2)
      cannot("its outputs must be 'out' and 'lse' alone");
    const Exprs states = collect(lse->value, [](const Expr& e) { return e.op() == Op::Softmax; });
    const auto part = [&](Op op) { return Expr::make(op, Type::Real, {states[0]}); };
    if (states.size() != 1 || !lse->value.same(part(Op::SoftmaxMax) + log(part(Op::SoftmaxSum))))
      cannot("'lse' must be that of one softmax");
    state_ = states[0];

    const auto uses_softmax = [&](const Expr& e) {
      return any_node(e, [&](const Expr& inner) { return inner.same(state_); });
    };
    Exprs factors;
    if (out->value.op() == Op::Sum && out->value[0].same(state_[0]) && !uses_softmax(out->value[2]))
      factors = flatten(out->value[1], Op::Mul);
    std::erase_if(factors, [&](const Expr& factor) { return !uses_softmax(factor); });
    if (factors.size() != 1 || factors[0].op() != Op::SoftmaxWeight)
      cannot("'out' must be a sum over the keys, with the weight of that softmax as a factor");
  }

  InputDecl& sharded_input(const std::string& name) {
    const auto input = std::ranges::find(algorithm_.inputs, name, &InputDecl::name);
    if (input == algorithm_.inputs.end() || input->shape.size() != 4 || !is_length(input->shape[kTokenAxis]))
      cannot(fmt::format("it must have an input '{}' of [batch, heads, length, width]", name));
    return *input;
  }

  bool is_length(const Expr& extent) const {
    const auto dim = std::ranges::find(algorithm_.dims, extent.name(), &DimDecl::name);
    return dim != algorithm_.dims.end() && !dim->comptime;
  }

  void declare(const Side& side, const std::string& input, const Options& given) {
    const Expr length = sharded_input(input).shape[kTokenAxis];
    algorithm_.dims.push_back({side.count, false, length});
    algorithm_.inputs.push_back({.name = side.whole, .dtype = DType::Bool, .shape = {length}});
    add_param(side.start, given);
  }

  void add_param(const std::string& name, const Options& given) {
    const auto option = given.find(name);
    const Expr value = option == given.end() ? Expr(0) : param_value(name, Type::Int, option->second);
    algorithm_.params.push_back({name, Type::Int, value});
    algorithm_.options[name] = to_string(value);
  }

  void cut_input(const std::string& name, const Side& side) {
    sharded_input(name).shape[kTokenAxis] = symbol(side.count);
    cuts_[name].emplace_back(kTokenAxis, &side);
  }

  /// The axes along which `func` reads tensors that are cut.
  ExprMap<const Side*> token_axes(const FuncDecl& func) const {
    ExprMap<const Side*> sides;
    for (const auto& [tensor, cuts] : cuts_) {
      for (const Expr& read : reads_in(func.value, tensor)) {
        for (const auto& [place, side] : cuts) {
          if (read[place].op() != Op::Axis || sides.emplace(read[place], side).first->second != side)
            cannot(fmt::format("it reads {}, which another rank may hold", to_string(read)));
        }
      }
    }
    return sides;
  }

  /// Only the softmax and the sum of `out` may run over tokens, since nothing else is joined across blocks.
  void check_reductions(const FuncDecl& func, const ExprMap<const Side*>& sides) const {
    visit(func.value, [&](const Expr& e) {
      const bool is_joined = func.placement == Placement::Output && (e.same(state_) || e.same(func.value));
      if (is_reduction(e.op()) && sides.contains(e[0]) && !is_joined)
        cannot(fmt::format("'{}' has a reduction of its own over '{}'", func.name, e[0].name()));
      return true;
    });
  }

  /// An axis of tokens becomes the block's own axis, plus the start wherever it stands for a position.
  void cut_func(FuncDecl& func) {
    ExprMap<const Side*> sides = token_axes(func);
    if (func.placement == Placement::Output) {
      if (func.indices.size() <= kTokenAxis || !func.is_total())
        cannot(fmt::format("'{}' must start with [batch, heads, length]", func.name));
      sides[func.indices[kTokenAxis]] = &kQueries;
      sides[state_[0]] = &kKeys;
    }
    if (sides.empty()) return;
    if (func.placement == Placement::Scan) cannot(fmt::format("'{}' is a scan", func.name));
    check_reductions(func, sides);

    ExprMap<Expr> positions;
    ExprMap<Expr> own_axes;
    // The keys come second, because their extent may depend on the query.
    for (const Side* wanted : {&kQueries, &kKeys}) {
      for (const auto& [axis, side] : sides) {
        if (side != wanted) continue;
        const Expr own = Axis(axis.name(), extent_in_block(substitute(axis.extent(), positions), *side));
        positions[axis] = own + symbol(side->start);
        own_axes[positions[axis]] = own;
      }
    }
    for (size_t place = 0; place < func.indices.size(); ++place) {
      const auto side = sides.find(func.indices[place]);
      if (side == sides.end()) continue;
      func.indices[place] = own_axes.at(positions.at(side->first));
      func.shape[place] = symbol(side->second->count);
      cuts_[func.name].emplace_back(place, side->second);
    }
    for (const Expr& axis : free_axes(func.indices)) {
      if (sides.contains(axis)) cannot(fmt::format("'{}' moves tokens to other positions", func.name));
    }
    func.value = rewrite(
        func.value, [&](const Expr& e) { return positions.contains(e) ? positions.at(e) : Expr(); },
        [&](const Expr& e) { return with_own_axes(e, own_axes); });
  }

  Expr extent_in_block(const Expr& extent, const Side& side) const {
    if (extent.same(algorithm_.find_input(side.whole)->shape[0])) return symbol(side.count);
    return clamp(extent - symbol(side.start), 0, symbol(side.count));
  }

  /// Takes the start off again where a position indexes a tensor that is cut, or is bound by a reduction.
  Expr with_own_axes(const Expr& e, const ExprMap<Expr>& own_axes) const {
    Exprs operands = e.operands();
    if (e.op() == Op::Read && cuts_.contains(e.name())) {
      for (const auto& [place, side] : cuts_.at(e.name())) operands[place] = own_axes.at(operands[place]);
    } else if (is_reduction(e.op()) && own_axes.contains(e[0])) {
      operands[0] = own_axes.at(e[0]);
      if (e.op() == Op::Softmax && !e[3].is(-kInfinity))
        operands[3] = select(symbol(kWithSink) != 0, e[3], -kInfinity);
    }
    return e.with(std::move(operands));
  }

  Algorithm algorithm_;
  Expr state_;
  /// For each tensor of which a block has only a part, the axes that are cut.
  std::map<std::string, std::vector<std::pair<size_t, const Side*>>> cuts_;
};

/// `q`, `k`, `v`, `out` and `lse` are the block's. Positions, lengths and all other inputs stay those of the
/// whole sequence. A sink counts only in a call that sets `with_sink`.
Variant block_of(const Variant& whole) {
  Variant block{whole.name, whole.summary};
  block.derive = [whole](const Config& config) {
    Config of_whole = config;
    for (const Side& side : {kQueries, kKeys}) {
      of_whole.options.erase(side.start);
      of_whole.options.erase(side.count);
      of_whole.inputs.erase(side.whole);
    }
    of_whole.options.erase(kWithSink);
    return BlockCutter(whole.instantiate(std::move(of_whole))).cut(config.options);
  };
  return block;
}

}  // namespace

void bind_ring(nb::module_& m) { m.def("block_of", block_of, "whole"_a); }

}  // namespace attnc::python
