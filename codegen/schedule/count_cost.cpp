#include "attnc/codegen/schedule/count_cost.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/polynomial.h"
#include "attnc/codegen/compile.h"
#include "attnc/codegen/scan/passes.h"
#include "attnc/codegen/schedule/scans.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Different dimensions often stand for one length, so a count whose degree is no higher than the maths' is
/// taken for a higher order only if it is also this many times larger.
constexpr double kFarLarger = 16;
/// The least that each side of a product must have for matrix instructions to matter.
constexpr int64_t kLongSide = 16;
constexpr size_t kLongestQuote = 160;

/// An expression for a message, with its inner reductions left out if it is long.
std::string quote(const Expr& e) {
  const Rule abridge = [&](const Expr& part) {
    return is_reduction(part.op()) && !part.same(e)
               ? symbol(fmt::format("{}({}: ...)", notation(part.op()).text, part[0].name()), part.type())
               : Expr();
  };
  const std::string text = to_string(2 * e.unshared_size() > kLongestQuote ? rewrite(e, abridge) : e);
  return text.size() > kLongestQuote ? text.substr(0, kLongestQuote) + "..." : text;
}

/// The reductions in some expressions that have terms of their own, rather than just another sum.
Exprs counted_reductions(const Exprs& roots) {
  Exprs found;
  for (const Expr& root : roots) {
    visit(root, [&](const Expr& e) {
      if (is_reduction(e.op()) && (e.op() != Op::Sum || e[1].op() != Op::Sum)) add_unique(found, e);
      return true;
    });
  }
  return found;
}

/// Whether a statement sums products of a matrix by a matrix, however it is computed.
bool multiplies_matrices(const Statement& statement) {
  const auto* sum = statement.as<Reduce>();
  return statement.is<Dot>() || (sum != nullptr && sum->op == Op::Sum && statement.axes().size() > 2 &&
                                 any_node(sum->value, [&](const Expr& e) {
                                   return e.op() == Op::Mul && e[0].depends_on(sum->over[0]) &&
                                          e[1].depends_on(sum->over[0]) && e[0].free_axes().size() < 3 &&
                                          e[1].free_axes().size() < 3 && e.free_axes().size() > 2;
                                 }));
}

/// A factor of a long dot that has a row of its own for each pair of positions, though no tensor in it does,
/// as q(i, d) - k(j, d) and table(i - j, d) have. Undefined if there is none.
Expr pairwise_factor(const Expr& dot, const Algorithm& algorithm) {
  if (dot.op() != Op::Sum || !dot[0].extent().is_const() || dot[0].extent().integer() < kLongSide) return {};
  for (const Expr& factor : flatten(dot[1], Op::Mul)) {
    const Exprs reads = collect(factor, [](const Expr& e) { return e.op() == Op::Read; });
    const auto is_gathered = [](const Expr& e) { return e.op() == Op::Read && e.type() == Type::Int; };
    if (!factor.depends_on(dot[0]) || any_node(factor, is_gathered)) continue;
    const auto are_held_apart = [&](const Expr& a, const Expr& b) {
      return std::ranges::any_of(reads, [&](const Expr& read) {
        return read.depends_on(a) && std::ranges::any_of(read.operands(), [&](const Expr& index) {
                 return index.depends_on(b) && !index.depends_on(a);
               });
      });
    };
    const Exprs sides = long_axes(factor.free_axes(), algorithm);
    if (sides.size() > 1 && !are_held_apart(sides.end()[-2], sides.back())) return factor;
  }
  return {};
}

class CostCounter {
 public:
  CostCounter(const Plan& plan, const Algorithm& written, const Symbols& sizes, const cuda::Arch* arch)
      : plan_(plan), written_(written), sizes_(sizes), arch_(arch), program_(lower(plan)) {
    if (program_.splits.defined())
      sizes_[program_.splits.name()] = static_cast<double>(program_.default_splits);
    for (const InputDecl& input : written.inputs) asked_ = asked_ + elements(input.shape);
    for (const FuncDecl& func : written.funcs) {
      if (func.placement == Placement::Output || func.placement == Placement::Stored)
        asked_ = asked_ + elements(func.shape);
      maths_ = maths_ + work_of({func.element()}, {func.value}, written);
    }
    maths_ = maths_ + asked_;
  }

  Cost count() && {
    for (size_t place = 0; place < plan_.pipeline.stages.size(); ++place) add_stage(place);
    check_scans();
    cost_.flops = amount_of(flops_);
    cost_.workspace.formula = amount_of(bytes_).formula;
    return std::move(cost_);
  }

 private:
  Amount amount_of(const Polynomial& count) const { return {to_string(count.leading()), count.at(sizes_)}; }

  Polynomial elements(const Exprs& shape) const {
    Polynomial count = 1;
    for (const Expr& extent : shape)
      count = count * Polynomial::of(extent, program_.algorithm, sizes_).leading();
    return count;
  }

  Polynomial terms_of(const Expr& reduction, const Algorithm& algorithm) const {
    return count_positions(unite(reduction.free_axes(), {reduction[0]}), algorithm, sizes_);
  }

  Polynomial work_of(const Exprs& targets, const Exprs& values, const Algorithm& algorithm) const {
    Polynomial work;
    for (const Expr& target : targets) work = work + count_positions(target.free_axes(), algorithm, sizes_);
    for (const Expr& reduction : counted_reductions(values)) work = work + terms_of(reduction, algorithm) * 2;
    return work;
  }

  bool outgrows(const Polynomial& count, const Polynomial& bound) const {
    return count.degree() > 1 && !count.is_within(bound) &&
           (count.degree() > bound.degree() || count.at(sizes_) > kFarLarger * bound.at(sizes_));
  }

  void add_stage(size_t place) {
    const Stage& stage = plan_.pipeline.stages[place];
    Cost::Stage& own = cost_.stages.emplace_back();
    Exprs targets;
    Exprs values;
    for (const auto& [target, value] : stage.stores) {
      own.writes.push_back(target.name());
      targets.push_back(target);
      values.push_back(value);
    }
    for (const SideSum& sum : stage.side_sums) {
      own.writes.push_back(sum.target.name());
      values.push_back(sum.target.depends_on(stage.rows[0])
                           ? sum.value
                           : Expr::make(Op::Sum, Type::Real, {stage.rows[0], sum.value, sum.where}));
    }
    for (const auto& [target, value] : stage.scan ? stage.scan->definitions() : std::vector<Store>{}) {
      targets.push_back(target);
      values.push_back(value);
    }
    const Polynomial work = work_of(targets, values, program_.algorithm);
    own.flops = amount_of(work);
    flops_ = flops_ + work;
    check_work(values, own.writes[0]);
    if (arch_ != nullptr && stage.strategy.result_type && !stage.scan && !stage.is_backward)
      check_scores(stage);
    for (const TileKernel& kernel : program_.kernels) {
      if (kernel.stage != place) continue;
      add_buffers(kernel, own);
      add_dots(kernel, own, work);
    }
  }

  void check_work(const Exprs& values, const std::string& tensor) {
    for (const Expr& reduction : counted_reductions(values)) {
      const Polynomial terms = terms_of(reduction, program_.algorithm);
      if (!outgrows(terms, maths_)) continue;
      return warn(
          "'{}' takes {} steps of '{}', a higher order than the {} of the maths. "
          "Give the part that is repeated a func with .store()",
          tensor, to_string(terms.leading()), quote(reduction), to_string(maths_.leading()));
    }
  }

  void check_scores(const Stage& stage) {
    for (const Expr& dot : counted_reductions(stage.scores())) {
      const Expr factor = pairwise_factor(dot, program_.algorithm);
      if (!factor.defined()) continue;
      return warn(
          "'{}' does not use the tensor cores, because '{}' differs for every pair of a query and a key. "
          "Where you can, expand it into sums whose factors each depend on just one of the two",
          quote(dot), quote(factor));
    }
  }

  void check_scans() {
    if (arch_ == nullptr || !plan_.machine.native_dot || plan_.choices.pinned.chunk == 1) return;
    for (const std::string& name : scan::scans_without_chunks(written_, sizes_)) {
      warn(
          "the scan '{}' goes a step at a time, and does not use the tensor cores. Chunks need an update of "
          "the form decay * state + outer products, with a decay that is plainly positive, such as an "
          "exponential or an input with a positive domain. To keep the steps, pin chunk=1",
          name);
    }
  }

  void add_buffers(const TileKernel& kernel, Cost::Stage& stage) {
    for_each<Assign>(kernel.body, [&](const Assign& assign) {
      const Buffer* buffer = program_.find(assign.target.name());
      if (buffer == nullptr || buffer->role != Buffer::Role::Workspace || !seen_.insert(buffer->name).second)
        return;
      const auto size = static_cast<double>(size_of(buffer->dtype));
      const Polynomial bytes = elements(buffer->shape) * size;
      double exact = size;
      for (const Expr& extent : buffer->shape) exact *= std::max(evaluate(extent, sizes_), 0.0);
      stage.buffers.push_back({buffer->name, {amount_of(bytes).formula, exact}});
      bytes_ = bytes_ + bytes;
      cost_.workspace.value += exact;
      if (const FuncDecl* func = program_.algorithm.find_func(buffer->name)) check_buffer(*func);
    });
  }

  void check_buffer(const FuncDecl& func) {
    const Derivation* derivation = program_.algorithm.derivation.get();
    const bool is_asked = derivation != nullptr && derivation->softmax == Weights::Saved &&
                          func.name.starts_with("saved_weights");
    // The starts of lists number about as many as the elements or as their readers, whatever the formula
    // says.
    if (is_asked || func.placement == Placement::Starts || !func.value.defined() ||
        !outgrows(elements(func.shape), asked_))
      return;
    warn(
        "'{}' keeps {} elements of '{}' in the workspace, which grows faster than any input or output. "
        "A scan, a cumsum or a top_k may do without it. To keep it, make it a func with .store()",
        func.name, to_string(elements(func.shape)), quote(func.value));
  }

  void add_dots(const TileKernel& kernel, Cost::Stage& stage, const Polynomial& work) {
    if (!std::ranges::any_of(kernel.body,
                             [](const Statement& one) { return any_statement(one, multiplies_matrices); }))
      return;
    std::multiset<std::string> fast;
    const Block prepared =
        arch_ != nullptr ? cuda::prepare(kernel, program_, *arch_).body : cpu::prepare(kernel, program_).body;
    for_each<Dot>(prepared, [&](const Dot& dot) {
      if (dot.is_narrow()) fast.insert(dot.target.name());
    });
    // A dot with bytes sums into a tile of its own, which is then put in order or added to the total.
    for_each<Map>(prepared, [&](const Map& map) {
      const bool accumulates =
          map.value.op() == Op::Add && map.value[0].op() == Op::Mul && map.value[0][0].same(map.target);
      const Expr& part = accumulates ? map.value[1] : map.value;
      if (part.op() == Op::Read && fast.contains(part.name())) fast.insert(map.target.name());
    });
    const Stage& planned = plan_.pipeline.stages[kernel.stage];
    const std::optional<DType> narrow = planned.strategy.result_type;
    bool may_warn =
        arch_ != nullptr && narrow && !planned.scan && work.degree() >= std::max(maths_.degree(), 2);
    walk(kernel.body, [&](const Statement& statement) {
      if (!multiplies_matrices(statement)) return;
      const Reduce& sum = *statement.as<Reduce>();
      const Exprs axes = statement.axes();
      const auto is_long = [](const Expr& axis) { return capacity_of(axis) >= kLongSide; };
      // No spelling changes the sums that the chunked form of a scan has.
      const auto is_of_chunks = [&](const Expr& e) {
        const FuncDecl* func = e.op() == Op::Read ? program_.algorithm.find_func(e.name()) : nullptr;
        return func != nullptr && !func->is_padded &&
               std::ranges::any_of(program_.algorithm.funcs, is_chunked);
      };
      ++stage.dots;
      if (fast.contains(sum.target.name())) {
        ++stage.matrix_dots;
      } else if (may_warn && !any_node(sum.value, is_of_chunks) && axes.size() > 2 &&
                 std::ranges::all_of(axes, is_long)) {
        may_warn = false;
        warn(
            "the sum of '{}' over '{}', for '{}', does not use the tensor cores. "
            "Make each of its two operands an input or a stored func of the type {}",
            quote(sum.value), sum.over[0].name(), stage.writes[0], to_string(*narrow));
      }
    });
  }

  template <typename... Args>
  void warn(fmt::format_string<Args...> message, Args&&... args) {
    cost_.warnings.push_back(
        fmt::format("in {}, {}", written_.name, fmt::format(message, std::forward<Args>(args)...)));
  }

  const Plan& plan_;
  const Algorithm& written_;
  Symbols sizes_;
  const cuda::Arch* arch_;
  const Program program_;
  /// The elements of the tensors that the spec asks for, and the work of its definitions as they are written.
  Polynomial asked_;
  Polynomial maths_;
  Polynomial flops_;
  Polynomial bytes_;
  std::set<std::string> seen_;
  Cost cost_;
};

/// With a decimal prefix, as in "1.25 G".
std::string rounded(double count) {
  constexpr std::string_view kPrefixes[] = {"", "k", "M", "G", "T", "P"};
  size_t prefix = 0;
  for (; count >= 999.5 && prefix + 1 < std::size(kPrefixes); count /= 1000) ++prefix;
  return fmt::format("{:.3g} {}", count, kPrefixes[prefix]);
}

}  // namespace

Cost count_cost(const Plan& plan, const Algorithm& written, const Symbols& sizes, const cuda::Arch* arch) {
  return CostCounter(plan, written, sizes, arch).count();
}

std::string to_string(const Cost& cost) {
  const auto line = [](std::string_view what, const Amount& amount, std::string_view unit) {
    return fmt::format("{}: {}{} ({})\n", what, rounded(amount.value), unit, amount.formula);
  };
  std::string text;
  for (const Cost::Stage& stage : cost.stages) {
    text +=
        fmt::format("stage {} writes {}\n", &stage - cost.stages.data() + 1, fmt::join(stage.writes, ", "));
    text += line("  work", stage.flops, "FLOP");
    for (const auto& [name, bytes] : stage.buffers) text += line("  buffer " + name, bytes, "B");
    if (stage.dots > 0)
      text += fmt::format("  dots: {}, of which {} use matrix instructions\n", stage.dots, stage.matrix_dots);
  }
  text += line("work, before masks", cost.flops, "FLOP") + line("workspace", cost.workspace, "B");
  for (const std::string& warning : cost.warnings) text += fmt::format("warning: {}\n", warning);
  return text;
}

}  // namespace attnc
