// Masks that follow from positions or from small tables. None needs a step that builds it.

#include "attnc/specs/blocks/padded.h"

namespace attnc::specs {
namespace {

void prefix_lm(Spec& s) {
  const PaddedBatch a(s);
  const Input prefix =
      s.input("prefix_lengths", {a.b}, {.types = index_types(), .domain = Domain::length(a.kv_len)});
  const Scores scores = a.scores(s);
  const Expr visible = a.j <= max(a.i + scores.q_offset(), prefix(a.b) - 1);
  a.attend(s, scores.attend(s, a.query(), a.key(), {}, visible));
}

void documents(Spec& s) {
  const PaddedBatch a(s);
  const InputTraits ids{.types = index_types(), .examples = Domain::offsets(4 * a.b.extent())};
  const Input of_keys = s.input("document_ids", {a.b, a.kv_len}, ids);
  const auto of_queries = s.optional_input("q_document_ids", {a.b, a.i}, ids);
  const Scores scores = a.scores(s);
  const Expr own = of_queries ? (*of_queries)(a.b, a.i) : of_keys(a.b, a.i + scores.q_offset());
  a.attend(s, scores.attend(s, a.query(), a.key(), {}, own == of_keys(a.b, a.j)));
}

/// The tokens are an image's pixels, row by row. At an edge the window shifts inward, and keeps its size.
void neighbourhood(Spec& s) {
  const PaddedBatch a(s);
  const Expr width = s.comptime("width", 16);
  const Expr height = a.kv_len / width;
  const Expr size = s.param("kernel_size", 7);
  s.require(width >= 1 && a.kv_len % width == 0 && a.i.extent() == a.kv_len,
            "the queries and the keys must be the same whole rows of 'width' pixels");
  s.require(size >= 1 && size % 2 == 1, "'kernel_size' must be odd and positive");
  const Expr top = clamp(a.i / width - size / 2, 0, height - size);
  const Expr left = clamp(a.i % width - size / 2, 0, width - size);
  const Expr visible =
      top * width <= a.j && a.j < (top + size) * width && left <= a.j % width && a.j % width < left + size;
  a.attend(s, softmax(a.j, a.product() * s.param("scale", a.heads.usual_scale()), visible));
}

/// Each block of queries streams the blocks of keys that its row of the table lists, as if they were pages.
void block_sparse(Spec& s) {
  const PaddedBatch a(s);
  const auto& [h, g, d, e] = a.heads;
  const Expr size = s.comptime("block_size", 64);
  s.require(size >= 1, "'block_size' must be at least 1");
  const Axis block("block", ceil_div(a.i.extent(), size));
  const Expr key_blocks = ceil_div(a.kv_len, size);
  const Axis entry("entry", s.dim("table_width", ceil_div(key_blocks, 2)));
  const Input counts = s.input("block_counts", {a.b, g, block},
                               {.types = index_types(), .domain = Domain::length(entry.extent())});
  const Domain listed = Domain::index(key_blocks).only({a.b, g, block, entry}, entry < counts(a.b, g, block));
  const Input table =
      s.input("block_table", {a.b, g, block, entry}, {.types = index_types(), .domain = listed});

  const Expr group = a.heads.group();
  const Axis row("row", size), n("n", counts(a.b, group, block) * size);
  const Expr i = block * size + row;
  const Expr j = table(a.b, group, block, n / size) * size + n % size;
  const Scores scores(s, a.heads, {row, i, a.i.extent()}, {n, j, a.j.extent()});
  const Softmax p = scores.attend(s, a.q(a.b, h, i, d), a.k(a.b, group, j, d), {}, j < a.j.extent());
  s.output("out", a.q.dtype(), {a.b, h, a.i, e})(a.b, h, i, e) = sum(n, p * a.v(a.b, group, j, e));
  s.output("lse", accumulator_of(a.q.dtype()), {a.b, h, a.i})(a.b, h, i) = p.lse();
}

}  // namespace

std::vector<Variant> masks_variants() {
  return {{"prefix_lm", "causal attention after a prefix that every query sees whole", prefix_lm},
          {"documents", "packed documents, each of which sees only the tokens with its own id", documents},
          {"neighbourhood", "each pixel of an image attends to the square around it", neighbourhood},
          {"block_sparse", "each block of queries attends to the blocks of keys that a table lists",
           block_sparse}};
}

}  // namespace attnc::specs
