#pragma once

#include <fmt/format.h>

#include "attnc/dsl/rewrite.h"
#include "support/draws.h"

/// Attention as people spell it, one step or several off the catalogue.
namespace attnc::testing {

struct Design {
  enum class Operand : uint8_t { Plain, Activated, Normed, Rotated, Interleaved };
  enum class Product : uint8_t { One, SharedPart, AddedInside, Divided, Named };
  enum class Keys : uint8_t { All, Tokens, OwnTokens, Blocks, Pages };
  enum class Bias : uint8_t { None, Pair, Diagonal, Clamped, Image, Slope };

  Operand operand = {};
  Product product = {};
  Keys keys = {};
  Bias bias = {};
  /// Whether the weights are shifted by a maximum, and not a softmax.
  bool has_maximum = false;

  static Design draw(Dice& dice) {
    Design design{static_cast<Operand>(dice.below(5)), static_cast<Product>(dice.below(5)),
                  static_cast<Keys>(dice.one_in(3) ? 0 : dice.below(5)), static_cast<Bias>(dice.below(6)),
                  dice.one_in(5)};
    // Beside a list of keys, the gradient of a bias for every pair is larger than all the forward pass's
    // work.
    if (design.bias == Bias::Pair) design.keys = Keys::All;
    return design;
  }

  std::string name() const {
    const auto word = [](auto choice, std::initializer_list<const char*> words) {
      return words.begin()[static_cast<size_t>(choice)];
    };
    return fmt::format("{}{}{}{}{}",
                       word(operand, {"plain", "activated", "normed", "rotated", "interleaved"}),
                       word(product, {"", "_shared_part", "_added_inside", "_divided", "_named"}),
                       word(keys, {"", "_tokens", "_own_tokens", "_blocks", "_pages"}),
                       word(bias, {"", "_pair", "_diagonal", "_clamped", "_image", "_slope"}),
                       has_maximum ? "_maximum" : "");
  }

  Variant variant() const;
};

class DesignWriter {
 public:
  DesignWriter(Spec& s, const Design& design) : s_(s), design_(design) {}

  void write() {
    const Input q = s_.input("q", {b_, h_, i_, d_});
    const Input k = s_.input("k", {b_, groups_, n_, d_}, {.types = {q.dtype()}});
    const Input v = s_.input("v", {b_, groups_, n_, d_}, {.types = {q.dtype()}});
    const auto [j, at] = keys();
    Expr score = product(operand([&](const Expr& d) { return q(b_, h_, i_, d); }, i_),
                         operand([&](const Expr& d) { return k(b_, group_, at, d); }, at), j, at);
    if (design_.bias != Design::Bias::None)
      score = score + bias(design_.keys == Design::Keys::Pages ? j : at);
    const Expr visible = 0 <= at && at <= i_;
    const Expr weight = design_.has_maximum ? exp(score - max(max_over(j, score, visible), 0.0))
                                            : Expr(softmax(j, score, visible));
    s_.output("out", q.dtype(), {b_, h_, i_, e_})(b_, h_, i_, e_) =
        sum(j, weight * v(b_, group_, at, e_), visible);
  }

 private:
  /// The axis that is streamed, and the key at each of its positions.
  std::pair<Axis, Expr> keys() {
    using enum Design::Keys;
    const auto table = [&](const Exprs& shape, const Domain& domain) {
      return s_.input("table", shape, {.types = index_types(), .domain = domain});
    };
    const Axis j("j", n_);
    if (design_.keys == All) return {j, j};
    const Expr size = s_.comptime("block", 16);
    const Expr blocks = ceil_div(n_, size);
    if (design_.keys == Pages)
      return {j, table({b_, blocks}, Domain::index(blocks))(b_, j / size) * size + j % size};
    const Expr top = s_.dim("top", design_.keys == Blocks ? 2 : 9);
    if (design_.keys == Blocks) {
      const Axis t("t", top * size);
      return {t, table({b_, groups_, n_, top}, Domain::index(blocks))(b_, group_, i_, t / size) * size +
                     t % size};
    }
    const Axis t("t", top);
    const Domain any_or_none = Domain::range(-1, n_ - 1);
    return {t, design_.keys == Tokens ? table({b_, n_, t}, any_or_none)(b_, i_, t)
                                      : table({b_, h_, n_, t}, any_or_none)(b_, h_, i_, t)};
  }

  Expr operand(const std::function<Expr(const Expr&)>& x, const Expr& position) const {
    const Expr width = d_.extent();
    const auto turned = [&](const Expr& partner, const Expr& is_first, const Expr& pair) {
      const Expr angle = position * exp(-1.0 * pair) * 0.1;
      return x(d_) * cos(angle) + select(is_first, -1.0, 1.0) * x(partner) * sin(angle);
    };
    switch (design_.operand) {
      case Design::Operand::Plain: return x(d_);
      case Design::Operand::Activated: return x(d_) * sigmoid(x(d_));
      case Design::Operand::Normed: return x(d_) / sqrt(sum(e_, x(e_) * x(e_)) / width + 0.01);
      case Design::Operand::Rotated:
        return turned((d_ + width / 2) % width, d_ < width / 2, d_ % (width / 2));
      default: return turned(d_ + 1 - d_ % 2 * 2, d_ % 2 == 0, d_ / 2);
    }
  }

  Expr product(const Expr& query, const Expr& key, const Axis& j, const Expr& at) {
    using enum Design::Product;
    const Expr root = sqrt(d_.extent());
    if (design_.product == Divided) return sum(d_, query * key / root);
    Expr first = sum(d_, query * key) / root;
    if (design_.product == One) return first;
    if (design_.product == Named) {
      const Func scores = s_.func("scores", {b_, h_, i_, j});
      scores(b_, h_, i_, j) = first;
      return scores(b_, h_, i_, j);
    }
    const Input q2 = s_.input("q2", {b_, h_, i_, 2 * d_.extent()});
    const Expr second = q2(b_, h_, i_, d_.extent() + d_) * s_.input("k2", {b_, n_, d_})(b_, at, d_);
    return design_.product == SharedPart ? first + sum(d_, second) / root
                                         : sum(d_, query * key + second) / root;
  }

  Expr bias(const Expr& at) {
    switch (design_.bias) {
      case Design::Bias::Pair: return s_.input("bias", {n_, n_, h_})(i_, at, h_);
      case Design::Bias::Diagonal: return s_.input("bias", {h_, 2 * n_})(h_, i_ - at + n_);
      case Design::Bias::Clamped: {
        const Expr reach = s_.dim("reach", 11);
        return s_.input("bias", {h_, reach})(h_, clamp(i_ - at, 0, reach - 1));
      }
      case Design::Bias::Image: {
        const Expr width = s_.comptime("image_width", 16);
        return s_.input("bias", {h_, n_, 2 * width})(h_, abs(i_ / width - at / width),
                                                     i_ % width - at % width + width);
      }
      default: return s_.input("bias", {h_})(h_) * (at - i_) * 0.02;
    }
  }

  Spec& s_;
  Design design_;
  const Expr n_ = s_.dim("length", 70);
  const Axis b_{"b", s_.dim("batch", 2)};
  const Axis h_{"h", s_.comptime("heads", 4)};
  const Expr groups_ = s_.comptime("groups", 2);
  const Expr group_ = h_ / (h_.extent() / groups_);
  const Axis i_{"i", n_};
  const Axis d_{"d", s_.comptime("width", 8)};
  const Axis e_{"e", d_.extent()};
};

inline Variant Design::variant() const {
  return {name(), "", [design = *this](Spec& s) { DesignWriter(s, design).write(); }};
}

}  // namespace attnc::testing
