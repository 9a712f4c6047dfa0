#include "attnc/codegen/cuda/print/chore_blocks.h"

#include "attnc/codegen/abi.h"
#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/compile.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/print/thread_printer.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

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
  void open_loops(const Exprs& axes, std::string_view unrolling = "NO_UNROLL") {
    for (const Expr& axis : axes) {
      const bool is_last = axis.same(axes.back());
      out_.open("{4} for (i64 {0} = {1}, End = {2}; {0} < End; {0} += {3})", print(axis),
                is_last ? print(kernel_.thread) : "0", print(confined(axis.extent())),
                is_last ? kernel_.threads() : 1, is_last ? unrolling : "NO_UNROLL");
    }
  }

  void find_faults(const InputDecl& input, bool has_sequence) {
    const auto [axes, fails] =
        faults_of(input, has_sequence ? kernel_.block : Expr(), program_, kernel_.names);
    open_loops(axes, "UNROLL_A_LITTLE");
    out_.line("if ({}) fault = {:#x};  // ATTNC_BAD_VALUES in {}", printer_.print(fails),
              ATTNC_BAD_VALUES + (&input - program_.algorithm.inputs.data()), input.name);
    out_.close(axes.size());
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

/// Puts a part of a launch in front of those that `guests` has, on the blocks that follow theirs.
void add_guest(Guests& guests, const std::string& body, ThreadPrinter& printer, const BlockKernel& kernel,
               bool waits) {
  Writer out(1);
  const std::string first = printer.print(guests.blocks);
  out.open("if (i64(blockIdx.x) >= {})", first);
  out.line("const int {} = threadIdx.x % {};", printer.print(kernel.thread), kernel.threads());
  out.line("const int {} = blockIdx.x - ({});", printer.print(kernel.block), first);
  if (waits) out.line("await_kernel();");
  out.verbatim(body);
  out.line("return;");
  out.close();
  out.gap();
  guests.text = out.text() + guests.text;
  guests.blocks = simplify(guests.blocks + max(kernel.blocks, 0));
  guests.used.insert(printer.used().begin(), printer.used().end());
}

}  // namespace

Guests print_chores(const Chores& chores, const BlockKernel& host, const Program& program) {
  Guests guests{.blocks = simplify(max(host.blocks, 0))};
  const bool waits = awaits_kernel(host);
  BlockKernel checker = block_of({.warps = host.warps, .names = program.names}, host.arch);
  checker.blocks = chores.sequence.defined() ? simplify(max(chores.sequence.extent(), 1)) : 1;
  ThreadPrinter printer(program, checker);
  Writer checks(2);
  CheckWriter writer(checks, printer, checker, program);
  writer.check(chores.by_sequence, chores.sequence);
  writer.check(chores.others, {});
  add_guest(guests, checks.text(), printer, checker, waits);

  for (const TileKernel* padding : chores.paddings) {
    TileKernel resized = *padding;
    resized.warps = host.warps;
    const BlockKernel prepared = prepare(resized, program, host.arch);
    ThreadPrinter own(program, prepared);
    add_guest(guests, print_body(own, prepared, program, 2), own, prepared, waits);
  }
  return guests;
}

}  // namespace attnc::cuda
