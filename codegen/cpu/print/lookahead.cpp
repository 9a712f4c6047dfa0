#include "attnc/codegen/cpu/print/lookahead.h"

#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/plan.h"

namespace attnc::cpu {
namespace {

constexpr int64_t kMostUnrolledTurns = 16;
constexpr int64_t kFewUnrolledTurns = 4;
constexpr int64_t kLineBytes = 64;

}  // namespace

Lookahead::Lookahead(const Loops& loops, const Dot& dot, const Side& rows, int64_t sweeps, int64_t step,
                     Names& names)
    : loops_(loops), out_(loops.out), rows_(rows), axis_(dot.over[0]), step_(step) {
  const int64_t turns = std::max<int64_t>(capacity_of(axis_) / step, 1);
  const bool is_short = step > 1 && axis_.extent().is_const() && turns <= kMostUnrolledTurns;
  // Each group works out an address, which takes longer where a task has several heads.
  const Exprs heads = dot.target.operands().size() > 2 ? Exprs{dot.target[0]} : Exprs{};
  const int64_t usual = dot.prefetches.empty() ? 1 : heads.empty() ? kFewUnrolledTurns : kMostUnrolledTurns;
  group_ = is_short ? turns : std::min(turns, usual);
  const int64_t groups = sweeps * (turns / group_) * (repeats() ? 1 : rows.blocks());
  out_.open("");
  if (!dot.prefetches.empty()) hold_addresses(dot);
  for (const Prefetch& prefetch : dot.prefetches) {
    // Axes that a task takes several positions of alternate in memory, so they go innermost.
    const Exprs own = prefetch.first.free_axes();
    const Exprs inner = intersect(own, heads);
    if (bytes_of(prefetch) < kLineBytes) {
      ask_at_once(prefetch, subtract(own, inner), inner);
    } else {
      spread(prefetch, unite(subtract(own, inner), inner), std::max<int64_t>(groups, 1), names);
    }
  }
  first_ = c_name(names.fresh(axis_.name() + "_group"));
  turn_ = c_name(names.fresh("turn"));
  if (names_.empty()) return;
  done_ = c_name(names.fresh("groups_done"));
  mark_ = c_name(names.fresh("groups_before"));
  out_.line("size_t {} = 0;", done_);
}

bool Lookahead::repeats() const { return !rows_.is_fixed() && rows_.blocks() * rows_.size() <= 2 * kFewRows; }

/// If a few rows have a varying number of blocks, each repeats the first one's turns, which is
/// cheaper than a test at every turn.
size_t Lookahead::open_rows() const {
  const bool rewinds = !names_.empty() && repeats();
  if (rewinds) out_.line("const size_t {} = {};", mark_, done_);
  const size_t depth = rows_.open_blocks();
  if (rewinds) out_.line("{} = {};", done_, mark_);
  return depth;
}

void Lookahead::take_turns(const std::function<void()>& body) const {
  const std::string position = c_name(axis_.name());
  const int64_t span = group_ * step_;
  const Expr grouped = group_ == 1 && names_.empty() ? 0 : simplify(axis_.extent() / span * span);
  if (!grouped.is(0)) {
    out_.open("for (i64 {0} = 0; {0} < {1}; {0} += {2}{3})", first_, loops_.scalar(grouped), span,
              names_.empty() ? "" : ", ++" + done_);
    out_.open("UNROLL for (i64 {0} = 0; {0} < {1}; ++{0})", turn_, group_);
    out_.line("const i64 {} = {} + {}{};", position, first_, turn_, step_ == 1 ? "" : " * kLanes");
    for (const std::string& name : names_) out_.line("{}.take_turn({}, {});", name, done_, turn_);
    body();
    out_.close(2);
  }
  if (grouped.same(axis_.extent())) return;
  out_.open("for (i64 {0} = {1}; {0} < {2}; {0} += {3})", position, loops_.scalar(grouped),
            loops_.scalar(axis_.extent()), step_);
  body();
  out_.close();
}

/// Copies the operands' pointers and strides to locals. Members would be read again after each settled sum.
void Lookahead::hold_addresses(const Dot& dot) const {
  const NameSet used = reads_of(dot);
  for (const Buffer& buffer : loops_.program.buffers) {
    std::vector<std::string> members = buffer.stride_names;
    members.push_back(buffer.name);
    for (const std::string& name : members) {
      if (used.contains(name)) out_.line("const auto {0} = this->{0};", c_name(name));
    }
  }
}

int64_t Lookahead::bytes_of(const Prefetch& prefetch) const {
  return prefetch.count * static_cast<int64_t>(size_of(loops_.program.find(prefetch.first.name())->dtype));
}

/// Short runs, such as scales, are little in all. Those along `inner` are taken to follow each other.
void Lookahead::ask_at_once(const Prefetch& prefetch, const Exprs& outer, const Exprs& inner) const {
  for (const Expr& axis : outer) loops_.open(axis);
  out_.open("");
  for (const Expr& axis : inner) out_.line("const i64 {} = 0;", c_name(axis.name()));
  out_.line("prefetch<{}>({});", prefetch.count * positions_of(inner),
            loops_.printer().address(prefetch.first));
  out_.close(outer.size() + 1);
}

void Lookahead::spread(const Prefetch& prefetch, const Exprs& axes, int64_t groups, Names& names) {
  constexpr int64_t kMostRuns = 1024;
  int64_t runs = positions_of(axes);
  if (runs > kMostRuns) return;
  out_.open("const auto {} = lookahead<{}, {}, {}, {}>([&](size_t run)",
            names_.emplace_back(c_name(names.fresh("ahead"))), runs, bytes_of(prefetch), groups, group_);
  for (const Expr& axis : axes) {
    runs /= capacity_of(axis);
    std::string place = fmt::format("run / {} % {}", runs, capacity_of(axis));
    if (!axis.extent().is_const())
      place = fmt::format("min({}, {})", place, loops_.scalar(axis.extent() - 1));
    out_.line("const i64 {} = {};", c_name(axis.name()), place);
  }
  out_.line("return {};", loops_.printer().address(prefetch.first));
  out_.close(1, ");");
}

}  // namespace attnc::cpu
