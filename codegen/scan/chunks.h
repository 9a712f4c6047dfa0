#pragma once

#include "attnc/codegen/scan/form.h"
#include "attnc/codegen/scan/linear_rule.h"

namespace attnc::scan {

/// A linear rule as a scan over chunks of steps, in which all the work is products of matrices.
///
/// Within a chunk, G(i) is the log of the decay up to step i, S is the state that enters, and write n adds
/// key(j) * Z(j) at step j. A probe x at step i then finds
///
///     exp(G(i)) * x(i) . S + sum over n and earlier j of A(i, j) * Z(j)
///     A(i, j) = x(i) . key(j) * exp(G(i) - G(j))
///
/// Z is the write's value, and with a correction it is that plus a probe. So Z = B + A Z, where B is all that
/// does not depend on Z, and Z = T B for the inverse T of the triangular matrix I - A. Only B, Z and S depend
/// on the chunk before. Every exponent spans later minus earlier, so nothing overflows, however strong the
/// decay.
///
/// A decay that varies along d cannot wait outside the sum in A. It splits at a reference point R between the
/// two steps, as exp(G(i) - R) * exp(R - G(j)), and each factor joins its own vector. No one point lies
/// between all pairs, so they fall into levels, each of which is one dot. Level 1 has the pairs that straddle
/// the middle of a block of 8 steps, level 2 the same for 16, and so on:
///
///     i = 0 to 3      0
///     i = 4 to 7      1 0
///     i = 8 to 11     2 2 0
///     i = 12 to 15    2 2 1 0
///
/// Level 0 has the pairs within a block of 4, and takes R halfway down its decay. One factor then exceeds 1,
/// but the floor under a step's log-decay keeps it in range.
class ChunkedForward : public FormBuilder {
 public:
  ChunkedForward(const Group& group, const LinearRule& rule, const Expr& length, const Algorithm& algorithm,
                 Names& names);

 protected:
  /// A probe, and the funcs that hold its parts.
  struct Reader {
    Probe probe;
    /// The axes that it has and the state lacks, where several heads read one state.
    Exprs members;
    /// At step i: its scale, its vector, and that as it meets the state, decay and scale included.
    Expr scale;
    Expr vector;
    Expr decayed;
    /// A(i, j) for each write, scale included.
    Exprs scores;
  };

  /// The same for a write, at step j. It is `decayed` to the end of the chunk.
  struct Writer {
    Expr key;
    Expr decayed;
    Expr value;
  };

  /// The pairs with j < i at which `holds`, and the two factors of their decay: one at i, and one at j.
  struct Level {
    /// Whether a chunk is long enough to have any.
    Expr exists;
    Expr holds;
    Expr late;
    Expr early;
  };

  /// A length that follows the widths is not known before binding, and merge_readouts() then puts it right.
  int64_t scheduled_length() const { return length_.is_const() ? length_.integer() : 2; }

  /// An expression of the original scan at a step of the chunk, or zero past the last step.
  Expr at_step(const Expr& x, const Expr& step) const;
  /// Defines a func with a row for each token by its value at a step of the chunk.
  void define_tokens(const FuncDecl& tokens, const Expr& step, const Expr& value);
  /// Keeps `value` for each chunk, and gives a read of it.
  Expr keep(const std::string& hint, const Exprs& axes, const Expr& value, DType dtype);
  /// The same for a vector at step i, which a backward pass computes again: it is as large as an input, and
  /// costs little.
  Expr operand(const std::string& hint, const Expr& value, DType dtype);
  /// That for a product of two such vectors, of which the first is at step i, or at step j.
  Expr times(const Expr& vector, const Expr& factor);
  FuncDecl for_each_chunk(const std::string& hint, const Exprs& axes, const Expr& value, DType dtype) const;

  /// Whether a reader at step i sees the write of step j, and the decay between the two.
  Expr sees(const Reader& reader) const;
  Expr decay_between(const Reader& reader) const;
  std::vector<Level> levels_of(const Reader& reader);
  /// The decay from the start of the chunk to a reader at step i, and from step j to the end.
  Expr decay_to(const Reader& reader);
  Expr decay_from();
  /// An expression of step i at step j, or the other way round.
  Expr swapped(const Expr& x) const { return substitute(x, {{i_, j_}, {j_, i_}}); }
  /// The sum of `left * right` over `over`.
  static Expr dot(const Expr& over, const Expr& left, const Expr& right);
  /// The sum of `value`, which is at step i, over the steps j at which `counts` holds.
  Expr sum_over_steps(const Expr& value, const Expr& counts) const;

  const LinearRule& rule_;
  const FuncDecl& scan_;
  Expr length_;
  /// The type of the operands of dots.
  DType narrow_;
  Expr time_;
  /// The state's axes but d and e.
  Exprs outer_;
  Expr chunk_, i_, j_;
  /// Undefined if nothing decays.
  Expr log_decay_;
  /// The decay over the whole chunk.
  Expr whole_decay_ = 1.0;
  /// The readouts, and then the correction.
  std::vector<Reader> readers_;
  std::vector<Writer> writers_;
  /// T(j, i), and the state that enters a chunk.
  Expr inverse_;
  Expr entering_;

 private:
  Expr faded(const Expr& exponent) const;
  Expr total_to(const Reader& reader) const;
  void add_writer(const Write& write);
  void add_reader(const Probe& probe, const Exprs& members);
  Expr scores_of(const Reader& reader, const Writer& writer);
  Expr decay_by(const Expr& exponent);
  Expr meeting_state(const Expr& vector, const Expr& factor, const Exprs& axes);
  Expr inverted(const Expr& lower);
  Expr found_by(const Reader& reader, size_t first_write) const;
  void define_scan();

  /// Log-decays below this count as resets.
  double floor_;
  /// G(i).
  Expr total_;
  ExprMap<Expr> operands_;
};

/// The same with its gradients. A second scan takes the state's gradient back through the chunks, and the
/// rest is products of matrices within each.
Form chunks_with_gradients(const Group& group, const LinearRule& rule, const Expr& length,
                           const Algorithm& algorithm, Names& names);

}  // namespace attnc::scan
