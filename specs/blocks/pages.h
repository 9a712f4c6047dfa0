#pragma once

#include "attnc/specs/blocks/scores.h"

namespace attnc::specs {

/// The floats, i8, fp8 and e5m2.
DTypes page_types();

/// The neighbouring 4-bit elements that share a scale.
inline constexpr int64_t kNibblesPerScale = 32;

/// How pages hold their elements, which the option `page_bits` says.
class PageFormat {
 public:
  /// One element to each of the tensor's.
  PageFormat() = default;
  explicit PageFormat(Spec& s);

  /// Whether two elements share an i8, the even one in its low half.
  bool has_nibbles() const { return bits_ == "4"; }
  /// Declares `NAME_pages`, of `rows` followed by `width` elements or, with nibbles, bytes.
  Input pages(Spec& s, const std::string& name, Exprs rows, const Expr& width) const;
  /// The last extent of pages that hold rows along this axis. Nibbles must fill whole blocks of scales.
  Expr stored_width(Spec& s, const Axis& axis) const;

 private:
  std::string bits_ = "auto";
};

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
  /// The same in any format. With nibbles, the last of `shape` counts bytes.
  Pool pool(Spec& s, const std::string& name, const Exprs& shape, const PageFormat& format) const;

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
