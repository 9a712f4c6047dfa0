// Comparisons and tests of numbers.

#include "instructions/reals.h"

namespace gpusim {
namespace {

/// A comparison is the set of the relations in which it holds.
enum Relation : uint32_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

uint32_t decode_relations(Decoder& d) {
  if (const std::optional<int> index = d.accept_one({"lo", "ls", "hi", "hs"})) {
    return std::array<uint32_t, 4>{Less, Less | Equal, Greater, Greater | Equal}[*index];
  }
  return 1 + d.require_one({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu",
                            "neu", "geu"});
}

struct Comparison {
  uint32_t relations;
  /// What the result holds for true.
  uint32_t truth;
  Row result, a, b;

  template <class T>
  void run(Warp& warp, Mask mask, const Lanes<T>& x, const Lanes<T>& y) const {
    const auto when = [&](Relation relation) { return relations & relation ? truth : 0; };
    const uint32_t less = when(Less), equal = when(Equal), greater = when(Greater),
                   unordered = when(Unordered);
    warp.set(result, mask, make_lanes([&](int lane) {
               return x[lane] < y[lane]    ? less
                      : x[lane] == y[lane] ? equal
                      : x[lane] > y[lane]  ? greater
                                           : unordered;
             }));
  }
};

Action compare(Decoder& d) {
  const uint32_t relations = decode_relations(d);
  const Type result = d.opcode() == "set" ? d.type() : kPredicate, type = d.type();
  if (result.bits != 32 || type.count != 1) d.refuse("its type");
  const Comparison c{relations, result == kF32 ? std::bit_cast<uint32_t>(1.0F) : ~0U, d.output(result),
                     d.input(type), d.input(type)};
  const bool flushes = type == kF32 && d.accept("ftz");
  const auto direct = [&]<class T>(T) -> Action {
    return [=](Warp& warp, Mask mask) {
      c.run(warp, mask, get_input<T>(warp, c.a, flushes), get_input<T>(warp, c.b, flushes));
    };
  };
  if (type == kF32) return direct(float());
  if (!type.is_real()) return with_integer_type(d, type, direct);
  return [=](Warp& warp, Mask mask) {
    c.run(warp, mask, get_reals(warp, c.a, type), get_reals(warp, c.b, type));
  };
}

template <class T>
Action classify(Decoder& d) {
  if (d.accept("finite")) return elementwise(d, [](T a) { return std::isfinite(a) ? ~0U : 0; });
  if (d.accept("infinite")) return elementwise(d, [](T a) { return std::isinf(a) ? ~0U : 0; });
  if (d.accept("number")) return elementwise(d, [](T a) { return std::isnan(a) ? 0 : ~0U; });
  d.require({"notanumber"});
  return elementwise(d, [](T a) { return std::isnan(a) ? ~0U : 0; });
}

}  // namespace

Action decode_compare(Decoder& d) {
  if (d.is_one_of({"setp", "set"})) return compare(d);
  if (d.opcode() == "testp") return d.type() == kF32 ? classify<float>(d) : classify<double>(d);
  return {};
}

}  // namespace gpusim
