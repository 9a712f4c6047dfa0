#pragma once

#include "attnc/specs/blocks/scores.h"

namespace attnc::specs {

/// The floats, i8 and fp8.
DTypes page_types();

/// Declares the `NAME_scale` that multiplies the rows of quantised pages. Other pages have none.
std::optional<Input> page_scale(Spec& s, const std::string& name, DType dtype, const Exprs& rows,
                                const InputTraits& traits = {.broadcast = true});

/// Sequences whose queries are packed end to end, and whose keys lie in pages: `q`, `q_offsets`, `kv_lengths`
/// and `page_table`, with the options of the scores.
class PagedBatch {
 public:
  /// A pool of pages. Its arguments index what one key has there.
  using Pool = std::function<Expr(const Exprs&)>;

  /// `q_len` and `kv_len` are the lengths of an example's sequences.
  PagedBatch(Spec& s, const Heads& axes, int64_t q_len = 1, int64_t kv_len = 1024);

  /// Declares `NAME_pages`, of [pages, page_size] followed by `shape`, and its scale.
  Pool pool(Spec& s, const std::string& name, const Exprs& shape) const;

  Expr query() const { return q(i.packed(), heads.h, heads.d); }
  /// Defines `out` as `value` under these weights, and `lse`.
  void attend(Spec& s, const Softmax& weights, const Expr& value) const;

  Axis b;
  Heads heads;
  Expr page_size;
  Expr total_q;
  Axis entry;
  Expr pages;
  Input q;
  Axis i;
  Axis j;
  Scores scores;

 private:
  Input declare_table(Spec& s) const;

  Input table_;
};

}  // namespace attnc::specs
