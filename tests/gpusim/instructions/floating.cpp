// Floating-point arithmetic. The .approx functions are as exact as the host's.

#include "instructions/reals.h"

namespace gpusim {
namespace {

/// A NaN loses to a number, and -0 is less than +0.
template <class T>
T minimum(T a, T b) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const T both = std::bit_cast<T>(std::bit_cast<Bits>(a) | std::bit_cast<Bits>(b));
  return a == b ? both : a < b || std::isnan(b) ? a : b;
}

/// Calls `make` with the function that the opcode stands for.
template <class T, class Make>
Action with_function(Decoder& d, Make make) {
  const std::string_view opcode = d.opcode();
  if (opcode == "add") return make([](T a, T b) { return a + b; });
  if (opcode == "sub") return make([](T a, T b) { return a - b; });
  if (opcode == "mul") return make([](T a, T b) { return a * b; });
  if (opcode == "fma" || opcode == "mad") return make([](T a, T b, T c) { return std::fma(a, b, c); });
  if (opcode == "neg") return make([](T a) { return -a; });
  if (opcode == "abs") return make([](T a) { return std::abs(a); });
  if (opcode == "copysign") return make([](T a, T b) { return std::copysign(b, a); });
  if (d.is_one_of({"min", "max"}) && d.accept("NaN")) {
    if (opcode == "min") return make([](T a, T b) { return std::isunordered(a, b) ? a + b : minimum(a, b); });
    return make([](T a, T b) { return std::isunordered(a, b) ? a + b : -minimum(-a, -b); });
  }
  if (opcode == "min") return make([](T a, T b) { return minimum(a, b); });
  if (opcode == "max") return make([](T a, T b) { return -minimum(-a, -b); });

  const bool approximates = d.accept("approx");
  if (opcode == "div" && approximates) {
    return make([](T a, T b) { return std::abs(b) > T(0x1p126) ? a * (1 / b) * 0 : a / b; });
  }
  if (opcode == "div") {
    d.accept("full");
    return make([](T a, T b) { return a / b; });
  }
  if (opcode == "rcp") return make([](T a) { return 1 / a; });
  if (opcode == "sqrt") return make([](T a) { return std::sqrt(a); });
  if (opcode == "rsqrt") return make([](T a) { return 1 / std::sqrt(a); });
  if (opcode == "ex2") return make([](T a) { return std::exp2(a); });
  if (opcode == "lg2") return make([](T a) { return std::log2(a); });
  if (opcode == "sin") return make([](T a) { return std::sin(a); });
  if (opcode == "cos") return make([](T a) { return std::cos(a); });
  if (opcode == "tanh") return make([](T a) { return std::tanh(a); });
  d.refuse();
}

/// A function of one, two or three numbers, as one of three.
struct Ternary {
  double (*call)(double, double, double);
  int inputs;
};

template <class Compute>
Ternary as_ternary(Compute) {
  if constexpr (std::is_invocable_v<Compute, double>) {
    return {[](double a, double, double) { return Compute()(a); }, 1};
  } else if constexpr (std::is_invocable_v<Compute, double, double>) {
    return {[](double a, double b, double) { return Compute()(a, b); }, 2};
  } else {
    return {Compute(), 3};
  }
}

/// Arithmetic on 16-bit types, single or packed, goes through f64.
Action narrow_arithmetic(Decoder& d, Type type, Ternary function) {
  const Row result = d.output(type);
  std::array<Row, 3> inputs{};
  for (int i = 0; i < function.inputs; ++i) inputs[i] = d.input(type);
  // The only form of ex2 for bf16 says .ftz.
  const bool flushes = type.kind == Type::BFloat && d.accept("ftz");
  return [=](Warp& warp, Mask mask) {
    Lanes<uint32_t> packed{};
    for (int element = 0; element < type.count; ++element) {
      const Lanes<double> a = get_reals(warp, inputs[0], type, element),
                          b = get_reals(warp, inputs[1], type, element),
                          c = get_reals(warp, inputs[2], type, element);
      const Lanes<double> exact = make_lanes([&](int lane) {
        const double value = function.call(a[lane], b[lane], c[lane]);
        return flushes ? flush(value) : value;
      });
      const Lanes<uint32_t> bits = narrow_reals(exact, type, FE_TONEAREST, false);
      for (int lane = 0; lane < kLanes; ++lane) packed[lane] |= bits[lane] << element * type.bits;
    }
    warp.set(result, mask, packed);
  };
}

}  // namespace

Action decode_floating(Decoder& d) {
  if (!d.is_one_of({"add", "sub", "mul", "fma", "mad", "neg", "abs", "copysign", "min", "max", "div", "rcp",
                    "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"})) {
    return {};
  }
  const Type type = d.type();
  const auto direct = [&](auto compute) { return elementwise(d, compute); };
  if (type == kF32 || type == kF64) {
    const int rounding = decode_rounding(d);
    // For f64, only the first guesses of rcp and rsqrt say .ftz.
    if (type == kF64) d.accept("ftz");
    return with_rounding(rounding,
                         type == kF32 ? with_function<float>(d, direct) : with_function<double>(d, direct));
  }
  if (type.bits != 16) d.refuse("its type");
  d.accept("rn");
  return with_function<double>(d,
                               [&](auto compute) { return narrow_arithmetic(d, type, as_ternary(compute)); });
}

}  // namespace gpusim
