#include <algorithm>

#include "attnc/codegen/abi.h"
#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/domain_check.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/print/kernel.h"
#include "attnc/codegen/cuda/print/thread_printer.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

constexpr int64_t kWarps = 16;

/// The first index of each read of an input.
Exprs first_indices(const InputDecl& input, const Exprs& roots) {
  Exprs firsts;
  for (const Expr& root : roots) {
    visit(root, [&](const Expr& e) {
      if (e.op() == Op::Read && e.name() == input.name) add_unique(firsts, e[0]);
      return true;
    });
  }
  return firsts;
}

/// The axis of the sequences that an input has entries for: every read of it starts with that axis, and every
/// output has it. Offsets that place outputs have none, since one bad entry leaves no way to tell whose rows
/// are whose.
Expr sequence_axis(const InputDecl& input, const Algorithm& algorithm) {
  if (input.shape.empty()) return {};
  Exprs places;
  Exprs values;
  for (const FuncDecl& func : algorithm.funcs) {
    places = unite(places, func.indices);
    values.push_back(func.value);
  }
  const Exprs firsts = first_indices(input, unite(places, values));
  const Exprs axes = free_axes(firsts);
  const int64_t reach = input.domain.kind == Domain::Kind::Offsets ? 1 : 0;
  if (axes.size() != 1 || (reach > 0 && !first_indices(input, places).empty())) return {};
  const Expr& axis = axes[0];
  const auto has_it = [&](const FuncDecl* output) { return contains(free_axes(output->indices), axis); };
  const bool fits = subtract(firsts, {axis, simplify(axis + reach)}).empty() &&
                    simplify(axis.extent() + reach == input.shape[0]).is(true);
  return fits && std::ranges::all_of(algorithm.outputs(), has_it) ? axis : Expr();
}

class CheckWriter {
 public:
  CheckWriter(Writer& out, ThreadPrinter& printer, const BlockKernel& kernel, const Program& program)
      : out_(out), printer_(printer), kernel_(kernel), program_(program) {}

  /// Each block checks its own sequence's part of `inputs`. With no such axis, the first block checks all.
  void check(const std::vector<const InputDecl*>& inputs, const Expr& sequence) {
    if (inputs.empty()) return;
    out_.gap();
    out_.open("if ({})",
              printer_.print(sequence.defined() ? kernel_.block < sequence.extent() : kernel_.block == 0));
    out_.line("int fault = 0;");
    for (const InputDecl* input : inputs) find_faults(*input, sequence.defined());
    out_.open("if (report(status, fault))");
    for (const FuncDecl* output : program_.algorithm.outputs()) {
      if (!output->in_place) clear(*output, sequence);
    }
    out_.close(2);
  }

 private:
  std::string print(const Expr& e) { return printer_.print(flatten_reads(simplify(e), program_)); }
  Expr confined(const Expr& e) const { return confine_indices(e, program_.algorithm); }

  /// The threads share the innermost loop.
  void open_loops(const Exprs& axes) {
    for (const Expr& axis : axes) {
      const bool is_last = axis.same(axes.back());
      out_.open("NO_UNROLL for (i64 {0} = {1}; {0} < {2}; {0} += {3})", print(axis),
                is_last ? print(kernel_.thread) : "0", print(confined(axis.extent())),
                is_last ? kernel_.threads() : 1);
    }
  }

  void find_faults(const InputDecl& input, bool has_sequence) {
    DomainCheck check = domain_check(input, program_.algorithm, kernel_.names);
    Expr fails = check.is_outside && confined(check.is_used);
    if (has_sequence) {
      const auto at = [&](const Expr& entry) { return substitute(fails, {{check.axes[0], entry}}); };
      fails = input.domain.kind == Domain::Kind::Offsets ? at(kernel_.block) || at(kernel_.block + 1)
                                                         : at(kernel_.block);
      check.axes.erase(check.axes.begin());
    }
    open_loops(check.axes);
    out_.line("if ({}) fault = {:#x};  // ATTNC_BAD_VALUES in {}", print(fails),
              ATTNC_BAD_VALUES + (&input - program_.algorithm.inputs.data()), input.name);
    out_.close(check.axes.size());
  }

  /// Writes what elements hold where no definition reaches.
  void clear(const FuncDecl& output, const Expr& sequence) {
    Names names = kernel_.names;
    Exprs indices = output.indices;
    for (size_t n = 0; !sequence.defined() && n < indices.size(); ++n)
      indices[n] = Axis("n" + std::to_string(n), output.shape[n]);
    ExprMap<Expr> renamed;
    if (sequence.defined()) renamed[sequence] = kernel_.block;
    Exprs axes;
    for (const Expr& axis : subtract(free_axes(indices), {sequence})) {
      axes.push_back(renamed[axis] = Axis(names.fresh(axis.name()), substitute(axis.extent(), renamed)));
    }
    const Expr element =
        guard_accesses(Expr::make(Op::Read, Type::Real, indices, output.name), program_.algorithm);
    const Expr target = flatten_reads(simplify(confined(substitute(element, renamed))), program_);
    open_loops(axes);
    out_.line("{}", printer_.store(
                        axes.empty() ? target.with({target[0], target[1] && kernel_.thread == 0}) : target,
                        printer_.stored(target, output.padding)));
    out_.close(axes.size());
  }

  Writer& out_;
  ThreadPrinter& printer_;
  const BlockKernel& kernel_;
  const Program& program_;
};

}  // namespace

std::optional<Launch> emit_index_check(Writer& out, const std::string& name, const Program& program) {
  Expr sequence;
  std::vector<const InputDecl*> by_sequence;
  std::vector<const InputDecl*> others;
  for (const InputDecl& input : program.algorithm.inputs) {
    if (input.domain.kind == Domain::Kind::Any) continue;
    const Expr axis = sequence_axis(input, program.algorithm);
    if (!sequence.defined()) sequence = axis;
    (axis.defined() && axis.same(sequence) ? by_sequence : others).push_back(&input);
  }
  if (by_sequence.empty() && others.empty()) return std::nullopt;

  BlockKernel kernel = block_of({.warps = kWarps, .names = program.names}, {});
  kernel.blocks = sequence.defined() ? simplify(max(sequence.extent(), 1)) : 1;
  ThreadPrinter printer(program, kernel);
  Writer body(1);
  CheckWriter writer(body, printer, kernel, program);
  writer.check(by_sequence, sequence);
  writer.check(others, {});
  return printer.wrap(out, name, body.text(), {{Parameter::Kind::Status}});
}

}  // namespace attnc::cuda
