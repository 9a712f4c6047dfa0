#include "attnc/dsl/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "attnc/dsl/error.h"

namespace attnc {

/// Trees are compared by a 128-bit digest of their structure, which makes every comparison O(1).
using Digest = std::array<uint64_t, 2>;

struct Node : std::enable_shared_from_this<Node> {
  Op op;
  Type type;
  Exprs operands;
  std::string name;
  double number;
  Digest digest;
  size_t depth = 1;
  double unshared_size = 1;
  /// Axis nodes in this tree, so the operands keep them alive.
  std::vector<const Node*> free_axes;
};

namespace {

uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93;
  x = (x ^ (x >> 29)) * 0x9fb21c651e98df25;
  return x ^ (x >> 32);
}

void absorb(Digest& digest, uint64_t word) {
  digest[0] = scramble(digest[0] + word + 0x9e3779b97f4a7c15);
  digest[1] = scramble(digest[1] ^ std::rotl(word, 23)) + digest[0];
}

bool holds(const std::vector<const Node*>& axes, const Node& axis) {
  return std::ranges::any_of(axes, [&](const Node* other) { return other->digest == axis.digest; });
}

}  // namespace

bool is_reduction(Op op) { return op == Op::Sum || op == Op::MaxOver || op == Op::Softmax || op == Op::TopK; }

Expr::Expr(double value) : Expr(constant(Type::Real, value)) {}

Expr Expr::constant(Type type, double value) {
  if (type == Type::Int && !(std::abs(value) <= 0x1p53)) refuse("the integer {} is past 2^53", value);
  // Adding zero turns -0 into the only integer zero.
  return make(Op::Const, type, {}, {}, type == Type::Real ? value : value + 0.0);
}

Expr Expr::make(Op op, Type type, Exprs operands, std::string name, double number) {
  auto node = std::make_shared<Node>();
  absorb(node->digest, static_cast<uint64_t>(op) << 8 | static_cast<uint64_t>(type) | name.size() << 16);
  absorb(node->digest, std::bit_cast<uint64_t>(number));
  for (const char letter : name) absorb(node->digest, letter);
  for (const Expr& operand : operands) {
    node->depth = std::max(node->depth, operand.depth() + 1);
    node->unshared_size += operand.unshared_size();
    for (const uint64_t word : operand.node().digest) absorb(node->digest, word);
    for (const Node* axis : operand.node().free_axes) {
      const bool bound = is_reduction(op) && axis->digest == operands[0].node().digest;
      if (!bound && !holds(node->free_axes, *axis)) node->free_axes.push_back(axis);
    }
  }
  if (node->depth > kMaxExpressionDepth) {
    refuse("an expression is nested more than {} deep; read a long list of cases from an input instead",
           kMaxExpressionDepth);
  }
  if (op == Op::Axis) node->free_axes.push_back(node.get());
  node->op = op;
  node->type = type;
  node->operands = std::move(operands);
  node->name = std::move(name);
  node->number = number;
  return Expr(std::move(node));
}

const Node& Expr::node() const {
  if (!defined()) refuse("an expression is used before it is given a value");
  return *node_;
}

Op Expr::op() const { return node().op; }
Type Expr::type() const { return node().type; }
const Exprs& Expr::operands() const { return node().operands; }
const std::string& Expr::name() const { return node().name; }
double Expr::number() const { return node().number; }
size_t Expr::depth() const { return node().depth; }
double Expr::unshared_size() const { return node().unshared_size; }
size_t Expr::hash() const { return node().digest[0]; }

Expr Expr::with(Exprs operands) const {
  if (std::ranges::equal(operands, this->operands(), &Expr::same)) return *this;
  return make(op(), type(), std::move(operands), name(), number());
}

Exprs Expr::free_axes() const {
  Exprs axes;
  for (const Node* axis : node().free_axes) axes.push_back(Expr(axis->shared_from_this()));
  return axes;
}

bool Expr::depends_on(const Expr& axis) const { return holds(node().free_axes, axis.node()); }

bool Expr::same(const Expr& other) const {
  return node_ == other.node_ || (defined() && other.defined() && node_->digest == other.node_->digest);
}

Expr symbol(std::string name, Type type) { return Expr::make(Op::Symbol, type, {}, std::move(name)); }

}  // namespace attnc
