#include "attnc/codegen/tile/search.h"

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc {

Run narrowest_run(TileBuilder& builder, const Run& run, const Expr& index, const Expr& test) {
  constexpr int64_t kColumns = 16;
  // What is found is held in reals, which cannot tell longer distances apart.
  constexpr int64_t kLongest = 1 << 24;
  constexpr int64_t kMostVoted = 512;
  if (test.is(true)) return run;
  const Expr count = builder.let("choices", max(run.end - run.begin, 0), true);
  const Expr negated_first = builder.map("negated_first", -to_real(count));
  const Expr last = builder.map("last", -1.0);
  // A GPU spreads its warps along the rows, so there they share the work. A CPU's vector takes the columns
  // alone.
  const bool has_warps = builder.strategy().searches_by_votes;
  const Expr row = has_warps ? builder.kernel().row : Expr(0);
  const Expr rows = has_warps ? row.extent() : Expr(1);
  const Expr is_searched = count <= kLongest && (has_warps ? count > kMostVoted : true);
  const Expr columns = builder.let("columns", select(is_searched, ceil_div(count, rows), 0), true);
  const Expr start = natural(builder.kernel().names.fresh("column0"));
  builder.nest(Loop{start, 0, columns, kColumns}, [&] {
    const Expr column =
        builder.axis("column", builder.let("column_count", min(columns - start, kColumns), true), kColumns,
                     TileBuilder::Rank::Stream);
    const Expr place = min((start + column) * rows + row, count - 1);
    const Expr holds = substitute(test, {{index, run.begin + place}});
    for (const auto& [end, value] :
         {std::pair(negated_first, -to_real(place)), std::pair(last, to_real(place))}) {
      builder.block().emplace_back(Reduce{{end, simplify(select(holds, value, -kInfinity))},
                                          Op::MaxOver,
                                          has_warps ? Exprs{row, column} : Exprs{column},
                                          end});
    }
  });
  const Expr begin =
      builder.let("found_begin", run.begin + select(is_searched, to_int(-negated_first), 0), true);
  return {begin, builder.let("found_end",
                             max(run.begin + select(is_searched, to_int(last) + 1, count), begin), true)};
}

Run narrowest_short_run(TileBuilder& builder, const Run& run, const Expr& index, const Expr& test) {
  if (test.is(true) || !builder.strategy().searches_by_votes) return narrowest_run(builder, run, index, test);
  const auto find = [&](const Expr& from, const Expr& limit, int64_t stride) {
    return intrinsic(Intrinsic::FindStep, {index, from, limit, stride, test}, Type::Int);
  };
  const Expr begin = builder.let("found_begin", min(find(run.begin, run.end, 1), run.end), true);
  return {begin, builder.let("found_end", max(find(run.end - 1, begin, -1) + 1, begin), true)};
}

}  // namespace attnc
