#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace attnc {

/// The type of an expression. `Real` is f32 or f64, chosen once for the whole algorithm.
enum class Type : uint8_t { Bool, Int, Real, SoftmaxState, Ranking };

enum class Op : uint8_t {
  // Leaves.
  Const,   ///< `number`
  Symbol,  ///< a dimension, a parameter or a scalar of a kernel, by `name`
  Axis,    ///< an index in [0, extent), by `name`; the operand is the extent
  Read,    ///< an element of the tensor or tile `name`; the operands are the indices
  // Arithmetic. On integers, Div and Mod round toward minus infinity, and give 0 for a divisor of 0.
  Add,
  Sub,
  Mul,
  Div,
  Mod,
  Min,
  Max,
  Neg,
  Abs,
  Exp,
  Log,
  Tanh,
  Sqrt,
  Sin,
  Cos,
  Decay,  ///< exp(x) for x <= 0; targets may flush results too small to matter beside 1
  // Random numbers, as functions of their operands.
  Hash,     ///< (key, integer): a new key of 48 bits
  Uniform,  ///< a real in [0, 1), from three that hold 24-bit integers: the halves of a key, and a counter
  // Logic.
  Less,
  LessEqual,
  Equal,
  NotEqual,
  And,
  Or,
  Not,
  Select,
  // Conversions.
  ToReal,
  ToInt,    ///< rounds down
  RoundTo,  ///< the nearest value of the DType `number`
  // Reductions, which bind their first operand: (axis, value, where).
  Sum,
  MaxOver,
  Softmax,  ///< (axis, score, where, sink): the state that the next three read
  SoftmaxMax,
  SoftmaxSum,
  SoftmaxWeight,  ///< (state, score, where), the last two at the position whose weight is wanted
  // Made by lowering only.
  Intrinsic,  ///< the target's function `name`
  Load,       ///< (offset, guard): the element of `name` at a flat offset, or 0 unless the guard holds
  // Functions of reals, and of the bits of integers in two's complement.
  Log1p,
  Expm1,
  Softplus,
  Erf,
  Pow,
  StopGradient,  ///< its operand, as a constant to differentiation
  BitAnd,
  BitOr,
  BitXor,
  ShiftLeft,  ///< a count outside 0 to 63 shifts every bit out
  ShiftRight,
  // Selection.
  TopK,    ///< a reduction, (axis, value, where, count): the ranking that the next one reads
  Ranked,  ///< (ranking, rank): the position that has this rank, or -1
};

bool is_reduction(Op op);

/// The deepest that operators may nest. Passes recurse, so this bounds the stack that they need.
inline constexpr size_t kMaxExpressionDepth = 1024;

struct Node;

/// A handle to an immutable expression. Handles are cheap to copy, and trees share their nodes.
class Expr {
 public:
  Expr() = default;
  Expr(double value);
  template <std::integral T>
  Expr(T value)
      : Expr(constant(std::same_as<T, bool> ? Type::Bool : Type::Int, static_cast<double>(value))) {}

  static Expr constant(Type type, double value);
  /// Builds a node as it is given: no promotion, no folding, and no check but that of its depth.
  static Expr make(Op op, Type type, std::vector<Expr> operands, std::string name = {}, double number = 0);

  bool defined() const { return node_ != nullptr; }
  Op op() const;
  Type type() const;
  const std::vector<Expr>& operands() const;
  const Expr& operator[](size_t n) const { return operands()[n]; }
  const std::string& name() const;
  double number() const;
  int64_t integer() const { return static_cast<int64_t>(number()); }

  bool is_const() const { return op() == Op::Const; }
  bool is(double value) const { return is_const() && number() == value; }
  /// The extent of an axis.
  const Expr& extent() const { return operands()[0]; }
  /// This node over other operands.
  Expr with(std::vector<Expr> operands) const;

  /// The axes that no reduction binds, in order of appearance. A ragged axis brings those of its extent.
  std::vector<Expr> free_axes() const;
  bool depends_on(const Expr& axis) const;

  /// The nodes on the longest path from this one to a leaf.
  size_t depth() const;
  /// The nodes that it would have if none were shared, which is the work of a walk that remembers nothing.
  double unshared_size() const;

  /// Whether two trees are the same. (`==` builds a comparison instead.)
  bool same(const Expr& other) const;
  size_t hash() const;

 private:
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  const Node& node() const;

  std::shared_ptr<const Node> node_;
};

using Exprs = std::vector<Expr>;

/// A named integer or real that is the same everywhere in one call.
Expr symbol(std::string name, Type type = Type::Int);

}  // namespace attnc

#pragma GCC visibility pop
