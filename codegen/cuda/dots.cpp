#include <fmt/format.h>

#include "attnc/codegen/cuda/statements.h"
#include "attnc/codegen/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Writes a dot as a loop over square fragments. A thread's registers hold two rows of each strip of 16, and
/// four columns of each 16.
class DotWriter {
 public:
  DotWriter(Emitter& emitter, const Assign& dot)
      : emitter_(emitter),
        out_(emitter.out),
        printer_(emitter.printer),
        kernel_(emitter.kernel),
        dot_(dot),
        left_(dot.value[0]),
        right_(dot.value[1]),
        result_(c_name(dot.target.name())),
        over_(printer_.print(dot.over[0])),
        strip_(emitter.row_slot),
        strips_(capacity_of(kernel_.row) / kernel_.rows.granule()),
        is_transposed_(right_.operands().back().same(dot.lanes)) {}

  void by_warp() {
    start_from(dot_.initial.defined() ? dot_.initial : 0.0);
    open_steps();
    out_.line("Fragment fragments[{}];", strips_);
    out_.line("{} fragments[{}] = {};", each_strip(), strip_, left_fragment());
    const std::string& column = emitter_.column_slot;
    out_.open("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", column,
              capacity_of(dot_.lanes) / kernel_.columns.granule());
    out_.line("const Fragment operand = right_fragment<{}>({}, {}, {} * {}, {});", is_transposed_,
              printer_.tile(right_), warp_origin(kernel_.columns), column, kernel_.columns.granule(), over_);
    out_.line("{0} mma({1}, {2}, {3}, fragments[{2}], operand);", each_strip(), result_, strip_, column);
    out_.close(2);
  }

  void by_warpgroup() {
    if (dot_.initial.defined()) start_from(dot_.initial);
    const bool is_shared = kernel_.is_shared(left_);
    const std::string left =
        is_shared ? fmt::format("{}.descriptor(warpgroup() * {} + {} * {}, {})", printer_.tile(left_),
                                4 * kFragment, strip_, kernel_.rows.granule(), over_)
                  : left_fragment();
    out_.line("begin_dot({}{});", result_, is_shared ? "" : ", " + c_name(left_.name()));
    open_steps();
    out_.line("{} Wgmma{}<{}>::multiply({}, {}, {}, {}.descriptor({}), {});", each_strip(),
              capacity_of(dot_.lanes), is_transposed_, result_, strip_, left, printer_.tile(right_),
              is_transposed_ ? over_ + ", 0" : "0, " + over_,
              dot_.initial.defined() ? "true" : over_ + " > 0");
    out_.close();
    out_.line("commit_dot();");
  }

 private:
  void start_from(const Expr& initial) {
    if (!initial.same(dot_.target))
      emit_map(emitter_, {.target = dot_.target, .value = initial, .lanes = dot_.lanes});
  }

  void open_steps() {
    out_.open("UNROLL for (int {0} = 0; {0} < {1}; {0} += {2})", over_, capacity_of(dot_.over[0]), kFragment);
  }
  std::string each_strip() const {
    return fmt::format("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", strip_, strips_);
  }

  std::string warp_origin(const Spread& spread) {
    return spread.warps == 1 ? "0" : printer_.print(spread.origin / kFragment * kFragment);
  }

  std::string left_fragment() {
    if (!kernel_.is_shared(left_))
      return fmt::format("{}[{}][{} / {}]", c_name(left_.name()), strip_, over_, kFragment);
    return fmt::format("left_fragment({}, {}, {} * {}, {})", printer_.tile(left_), warp_origin(kernel_.rows),
                       strip_, kernel_.rows.granule(), over_);
  }

  Emitter& emitter_;
  Writer& out_;
  ThreadPrinter& printer_;
  const BlockKernel& kernel_;
  const Assign& dot_;
  Expr left_;
  Expr right_;
  std::string result_;
  std::string over_;
  std::string strip_;
  int64_t strips_;
  /// Whether the right operand's rows in memory run along the result's columns, as V's do.
  bool is_transposed_;
};

}  // namespace

void emit_dot(Emitter& emitter, const Assign& dot) {
  DotWriter writer(emitter, dot);
  emitter.kernel.has_warpgroup_dots ? writer.by_warpgroup() : writer.by_warp();
}

}  // namespace attnc::cuda
