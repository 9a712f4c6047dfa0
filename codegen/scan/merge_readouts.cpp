#include <algorithm>
#include <optional>
#include <utility>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/passes.h"
#include "attnc/codegen/schedule/scans.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {
namespace {

/// A sum over the rows of a chunked state stays, however few they are.
Expr without_single_sum(const Expr& e, const Algorithm& algorithm) {
  const auto has_those_rows = [&](const FuncDecl& func) {
    return is_chunked(func) && func.indices.back().same(e[0]);
  };
  if (e.op() != Op::Sum || !e[0].extent().is(1) || !e[2].is(true) ||
      std::ranges::any_of(algorithm.funcs, has_those_rows))
    return {};
  return simplify(substitute(e[1], {{e[0], 0}}));
}

/// The last term of a chunked update is a sum over the chunk's steps, maybe within one over a head's readers.
int64_t length_of_chunks(const FuncDecl& scan) {
  const auto is_sum = [](const Expr& e) { return e.op() == Op::Sum; };
  Expr sum = collect(scan.value[1], is_sum).at(0);
  while (is_sum(sum[1])) sum = Expr(sum[1]);
  return sum[0].extent().integer();
}

/// `reader` over the axes of the readout's own definition, if it reads each element just once.
std::optional<FuncDecl> merged(FuncDecl reader, const FuncDecl& readout) {
  const Exprs reads = reads_in(reader.value, readout.name);
  const auto hides_it = [&](const Expr& e) {
    return is_reduction(e.op()) && !reads_in(e, readout.name).empty();
  };
  if (reads.size() != 1 || any_node(reader.value, hides_it)) return std::nullopt;
  const Expr& read = reads[0];
  ExprMap<Expr> moved;
  ExprMap<Expr> single;
  for (size_t n = 0; n < readout.indices.size(); ++n) {
    const Expr& own = readout.indices[n];
    const Expr index = own.op() == Op::Select ? own[1] : own;
    if (read[n].is(0) && readout.shape[n].is(1) && own.op() == Op::Axis) {
      single[own] = 0;
      continue;
    }
    if (read[n].free_axes().empty()) return std::nullopt;
    const Expr axis = read[n].free_axes().back();
    const bool is_time = !axis.extent().free_axes().empty();
    const bool spans =
        is_time ? slope(read[n], axis) == 1 : read[n].same(axis) && axis.extent().same(readout.shape[n]);
    if (!spans || !moved.try_emplace(axis, simplify(index - (read[n] - axis))).second) return std::nullopt;
  }
  const Exprs axes = free_axes(reader.indices);
  const auto is_placed = [&](const Expr& axis) {
    return moved.contains(axis) || contains(free_axes(readout.indices), axis);
  };
  if (!std::ranges::all_of(axes, is_placed) || !subtract(axes, read.free_axes()).empty()) return std::nullopt;

  reader.is_padded = reader.is_padded && !reader.is_total();
  for (size_t n = 0; n < reader.indices.size(); ++n) {
    Expr& index = reader.indices[n];
    Expr inside = true;
    for (const Expr& axis : index.free_axes()) {
      // What is written outside a tensor is dropped.
      if (!index.same(axis) || !axis.extent().same(reader.shape[n])) inside = inside && axis < axis.extent();
    }
    index = simplify(substitute(select(inside, index, -1), moved));
  }
  const Expr hole = symbol("_readout", Type::Real);
  reader.value = simplify(substitute(substitute(substitute(reader.value, {{read, hole}}), moved),
                                     {{hole, substitute(readout.value, single)}}));
  return reader;
}

}  // namespace

Algorithm merge_readouts(Algorithm algorithm) {
  std::vector<FuncDecl>& funcs = algorithm.funcs;
  if (std::ranges::count(funcs, Placement::Scan, &FuncDecl::placement) == 0) return algorithm;
  // Some of the funcs at a form's boundary are mere copies.
  algorithm = inline_funcs(std::move(algorithm), Placement::Auto);
  for (FuncDecl& func : funcs) {
    func.value = rewrite(func.value, {}, [&](const Expr& e) { return without_single_sum(e, algorithm); });
    if (algorithm.derivation && is_chunked(func)) func.schedule.chunk = length_of_chunks(func);
  }
  for (size_t n = funcs.size(); n-- > 0;) {
    const FuncDecl readout = funcs[n];
    const auto is_reader = [&](const FuncDecl& func) { return func.reads(readout.name); };
    if (readout.placement != Placement::Auto || readout.is_padded ||
        scan_read_by(readout, algorithm) == nullptr || std::ranges::count_if(funcs, is_reader) != 1)
      continue;
    FuncDecl& reader = *std::ranges::find_if(funcs, is_reader);
    if (reader.placement == Placement::Local || reader.value.type() != Type::Real ||
        scan_read_by(reader, algorithm) != nullptr)
      continue;
    if (std::optional<FuncDecl> both = merged(reader, readout)) {
      reader = std::move(*both);
      funcs.erase(funcs.begin() + static_cast<ptrdiff_t>(n));
    }
  }
  return algorithm;
}

}  // namespace attnc::scan
