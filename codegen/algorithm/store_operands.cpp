#include <algorithm>
#include <iterator>
#include <utility>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// With fewer rows than this, one or two tiles hold them all, and an operand is computed about once anyway.
constexpr double kRowsToStoreFor = 256;

size_t rank_of(const Expr& e) { return e.free_axes().size(); }

Exprs those_that(const Exprs& list, const std::function<bool(const Expr&)>& wanted) {
  Exprs found;
  std::ranges::copy_if(list, std::back_inserter(found), wanted);
  return found;
}

/// The factors of a product, in which a divisor of several of them counts as one more.
Exprs factors_in(const Expr& e) {
  if (e.op() != Op::Mul && (e.op() != Op::Div || e[0].op() != Op::Mul)) return {e};
  Exprs factors = factors_in(e[0]);
  const Exprs rest = e.op() == Op::Mul ? factors_in(e[1]) : Exprs{1.0 / e[1]};
  factors.insert(factors.end(), rest.begin(), rest.end());
  return factors;
}

/// The read in `e` with the most axes, of those that run along `axis` if any do. Undefined if there is none.
Expr widest_read(const Expr& e, const Expr& axis = {}) {
  const Exprs reads =
      collect(e, [](const Expr& part) { return part.op() == Op::Read && part.type() != Type::Bool; });
  const auto width = [&](const Expr& read) {
    return std::pair(axis.defined() && read.depends_on(axis), rank_of(read));
  };
  return reads.empty() ? Expr() : std::ranges::max(reads, {}, width);
}

/// A row of a tensor that is picked by `index`, whose values are `lowest` plus those of `entry`.
struct Gather {
  Expr index;
  Expr entry;
  Expr lowest;
  Expr width;
  /// The axes of the read's other indices.
  Exprs others;

  Expr at_entry(const Expr& e) const { return substitute(e, {{index, simplify(entry + lowest)}}); }

  /// Whether a factor is the same for all who pick one row.
  bool covers(const Expr& factor) const {
    const Expr own = at_entry(factor);
    return own.depends_on(entry) && own.depends_on(width) &&
           subtract(own.free_axes(), unite(others, {entry})).empty();
  }
};

class OperandStorer {
 public:
  OperandStorer(Algorithm algorithm, const std::optional<Symbols>& sizes)
      : algorithm_(std::move(algorithm)), sizes_(sizes), names_(algorithm_) {
    for (const FuncDecl& func : algorithm_.funcs) {
      visit(func.value, [&](const Expr& e) {
        if (is_reduction(e.op())) add_unique(reduced_, e[0]);
        return true;
      });
    }
    for (const FuncDecl* output : algorithm_.outputs()) output_types_.push_back(output->dtype);
    for (FuncDecl& func : std::exchange(algorithm_.funcs, {})) {
      if (func.placement != Placement::Scan && !reads_placed(func.value, Placement::Scan))
        func.value =
            rewrite(func.value, {}, [&](const Expr& e) { return e.op() == Op::Sum ? place(e) : Expr(); });
      algorithm_.funcs.push_back(std::move(func));
    }
  }

  Algorithm result() && { return std::move(algorithm_); }

 private:
  bool reads_placed(const Expr& root, Placement placement) const {
    return any_node(root, [&](const Expr& e) {
      const FuncDecl* func = e.op() == Op::Read ? algorithm_.find_func(e.name()) : nullptr;
      return func != nullptr && func->placement == placement;
    });
  }

  /// The factors that make up the matrix which a sum over `axis` multiplies by every position of `row`.
  Exprs shared_by(const Expr& row, const Exprs& factors, const Expr& axis) const {
    const Exprs own =
        those_that(factors, [&](const Expr& e) { return e.depends_on(axis) && e.depends_on(row); });
    Exprs shared =
        those_that(factors, [&](const Expr& e) { return e.depends_on(axis) && !e.depends_on(row); });
    if (own.empty() || shared.empty() || row.same(axis)) return {};
    // Along a long axis, a factor with fewer axes scales the other operand for free.
    const Expr widest = std::ranges::max(shared, {}, rank_of);
    if (!is_short(axis, algorithm_))
      std::erase_if(shared, [&](const Expr& e) { return rank_of(e) < rank_of(widest); });
    const Exprs axes = widest.free_axes();
    const bool is_matrix = !subtract(axes, free_axes(own)).empty() && !long_axes(axes, algorithm_).empty();
    return is_matrix ? shared : Exprs{};
  }

  bool is_contraction(const Expr& value, const Expr& axis) const {
    const Exprs factors = factors_in(value);
    if (factors.size() > 1 && !gathers_in(factors, axis).empty()) return true;
    return std::ranges::any_of(value.free_axes(),
                               [&](const Expr& row) { return !shared_by(row, factors, axis).empty(); });
  }

  bool adds_contractions(const Expr& e, const Expr& axis) const {
    const auto is_part = [&](const Expr& part) {
      return adds_contractions(part, axis) || is_contraction(part, axis);
    };
    return (e.op() == Op::Add || e.op() == Op::Sub) && is_part(e[0]) && is_part(e[1]);
  }

  Expr place(const Expr& sum) {
    const Expr& axis = sum[0];
    if (is_short(axis, algorithm_) && adds_contractions(sum[1], axis)) {
      const auto part = [&](size_t n) { return place(sum.with({axis, sum[1][n], sum[2]})); };
      return sum[1].with({part(0), part(1)});
    }
    Exprs factors = factors_in(sum[1]);
    // A product is left as it was written unless a division hides it, or an operand is stored.
    bool changes = sum[1].op() == Op::Div && is_contraction(sum[1], axis);
    const auto replace = [&](const Exprs& parts, const Expr& read) {
      if (!read.defined()) return;
      *std::ranges::find_if(factors, [&](const Expr& e) { return e.same(parts[0]); }) = read;
      factors = subtract(factors, parts);
      changes = true;
    };
    for (const Gather& gather : sizes_ ? std::vector<Gather>{} : gathers_in(factors, axis)) {
      const Exprs parts = those_that(factors, [&](const Expr& e) { return gather.covers(e); });
      const Expr operand = gather.at_entry(product_of(parts, Type::Real));
      const Expr read = !parts.empty() && is_computed(operand) ? store(operand, gather.width) : Expr();
      if (read.defined())
        replace(parts, simplify(substitute(read, {{gather.entry, gather.index - gather.lowest}})));
    }
    for (const Expr& row : long_axes(sum.free_axes(), algorithm_)) {
      const Exprs shared = shared_by(row, factors, axis);
      if (shared.empty()) continue;
      const Expr operand = product_of(shared, Type::Real);
      if (is_computed(operand) && pays(row)) replace(shared, store(operand, axis));
    }
    return changes ? sum.with({axis, simplify(product_of(factors, Type::Real)), sum[2]}) : sum;
  }

  /// The rows of tensors that `factors` pick through a table, for a sum over `axis`.
  std::vector<Gather> gathers_in(const Exprs& factors, const Expr& axis) const {
    const auto is_read = [](const Expr& e) { return e.op() == Op::Read; };
    const auto stops = [&](const Expr& e) { return is_read(e) || is_reduction(e.op()); };
    std::vector<Gather> gathers;
    for (const Expr& read : collect(product_of(factors, Type::Real), stops)) {
      if (!is_read(read) || read.operands().size() < 2 || !read.depends_on(axis)) continue;
      const Expr& width = read.operands().back();
      const Exprs picked = those_that(read.operands(), [&](const Expr& index) {
        return any_node(index, is_read) && index.op() != Op::Axis && !is_packed(index);
      });
      if (picked.size() != 1 || width.op() != Op::Axis || !is_short(width, algorithm_)) continue;
      // An entry for every value that the index can take keeps the meaning of a read that falls outside.
      const auto [lowest, highest] = limits_before_binding(picked[0], algorithm_);
      if (!lowest.defined() || !highest.defined() || range_of(lowest).high > 0) continue;
      gathers.push_back({picked[0], Axis("entry", simplify(max(highest - lowest + 1, 0))), lowest, width,
                         free_axes(subtract(read.operands(), picked))});
    }
    return gathers;
  }

  bool is_computed(const Expr& operand) const {
    const Expr& inner = operand.op() == Op::ToReal ? operand[0] : operand;
    const bool is_ready = inner.op() == Op::Read && (!is_widened(inner) || size_of(type_for(inner)) > 2);
    return !is_ready && !reads_placed(operand, Placement::Inlined);
  }

  bool pays(const Expr& row) const {
    if (!sizes_) return true;
    // What a whole stream shares is computed once, before it.
    const Expr rows = limits(row.extent(), algorithm_).high;
    const auto is_unknown = [&](const Expr& e) {
      return e.op() == Op::Symbol && !sizes_->contains(e.name());
    };
    if (contains(reduced_, row) || !rows.defined() || any_node(rows, is_unknown)) return false;
    return evaluate(rows, *sizes_) >= kRowsToStoreFor;
  }

  /// A read of a func that holds `operand`. Undefined if that would be larger than the tensor it comes from.
  Expr store(Expr operand, const Expr& axis) {
    if (const auto found = stored_.find(operand); found != stored_.end()) return found->second;
    const Expr written = operand;
    if (!widest_read(operand, axis).defined()) return {};
    const ExprMap<Expr> groups = name_groups(operand, widest_read(operand, axis));
    const Expr source = widest_read(operand, axis);
    if (!covers_ragged_axes(source, operand)) return {};

    FuncDecl model{.shape = shape_of(source.name(), algorithm_), .indices = source.operands()};
    for (Expr& index : model.indices) {
      if (index.op() == Op::Axis && !is_ragged(index))
        model.shape[&index - model.indices.data()] = index.extent();
      if (index.op() != Op::Axis && !is_packed(index)) index = 0;
    }
    FuncDecl func =
        func_over(names_.fresh(source.name() + "_operand"), operand.free_axes(), operand, model, algorithm_);
    func.placement = Placement::Operand;
    func.dtype = type_for(source);
    // The width goes last, where dots want it.
    const Expr& last =
        is_short(axis, algorithm_) || source.operands().empty() ? axis : source.operands().back();
    const auto width =
        std::ranges::find_if(func.indices, [&](const Expr& index) { return index.same(last); });
    if (width != func.indices.end() && is_short(last, algorithm_)) {
      const auto extent = func.shape.begin() + (width - func.indices.begin());
      std::rotate(extent, extent + 1, func.shape.end());
      std::rotate(width, width + 1, func.indices.end());
    }
    return stored_[written] = substitute(algorithm_.funcs.emplace_back(std::move(func)).element(), groups);
  }

  /// Where a head matters only through its group `h / 4`, puts an axis of groups in its place. Gives what
  /// each new axis stands for.
  static ExprMap<Expr> name_groups(Expr& operand, const Expr& source) {
    ExprMap<Expr> groups;
    for (const Expr& index : source.operands()) {
      if (index.op() != Op::Div || index[0].op() != Op::Axis || rank_of(index) != 1) continue;
      const Axis group(index[0].name() + "_group", simplify(ceil_div(index[0].extent(), index[1])));
      const Expr shared = substitute(operand, {{index, group}});
      if (shared.depends_on(index[0]) || operand.depends_on(group)) continue;
      operand = shared;
      groups[group] = index;
    }
    return groups;
  }

  bool is_packed(const Expr& index) const {
    const Exprs axes = index.free_axes();
    const auto runs = axes.size() == 2 ? packed_runs(axes[1].extent(), algorithm_) : std::nullopt;
    return runs && simplify(index == runs->start + axes[1]).is(true);
  }

  /// A ragged axis that goes through a table, as in a paged cache, has no tight limit to size a func by.
  bool covers_ragged_axes(const Expr& source, const Expr& operand) const {
    return std::ranges::all_of(operand.free_axes(), [&](const Expr& axis) {
      return !is_ragged(axis) || std::ranges::any_of(source.operands(), [&](const Expr& index) {
        return index.same(axis) || (index.depends_on(axis) && is_packed(index));
      });
    });
  }

  /// Whether a read is of a func that is stored in f32 by default, and not because the spec says so.
  bool is_widened(const Expr& read) const {
    const FuncDecl* func = algorithm_.find_func(read.name());
    return func != nullptr && func->placement == Placement::Auto && func->dtype == DType::F32 &&
           widest_read(func->value).defined();
  }

  /// An operand goes back to the 16-bit type that it came from, if a result is no finer either.
  DType type_for(const Expr& source) const {
    if (is_widened(source)) return type_for(widest_read(algorithm_.find_func(source.name())->value));
    const InputDecl* input = algorithm_.find_input(source.name());
    const DType own = input != nullptr ? input->dtype : algorithm_.find_func(source.name())->dtype;
    return size_of(own) == 2 && std::ranges::count(output_types_, own) > 0 ? own : real_;
  }

  Algorithm algorithm_;
  const std::optional<Symbols>& sizes_;
  const DType real_ = algorithm_.real_type();
  Names names_;
  std::vector<DType> output_types_;
  /// The axes that some reduction runs over.
  Exprs reduced_;
  ExprMap<Expr> stored_;
};

}  // namespace

Algorithm store_operands(Algorithm algorithm, const std::optional<Symbols>& sizes) {
  return OperandStorer(std::move(algorithm), sizes).result();
}

}  // namespace attnc
