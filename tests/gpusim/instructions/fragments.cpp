#include "instructions/fragments.h"

namespace gpusim {
namespace {

template <class T>
using Square = std::array<std::array<T, 8>, 8>;

template <const Minifloat& Format>
Square<float> widen(const Fragment& block) {
  const auto bits = std::bit_cast<std::array<uint16_t, 64>>(block);
  std::array<float, 64> values;
  for (int i = 0; i < 64; ++i) values[i] = Format.decode(bits[i]);
  return std::bit_cast<Square<float>>(values);
}

template <const Minifloat& Format>
void multiply_add_as(std::span<const Fragment> a, std::span<const Fragment> b, Accumulator& sums) {
  using Vector = float __attribute__((vector_size(32)));
  std::array<std::array<Vector, 8>, 2> halves{};
  for (size_t step = 0; step < b.size(); ++step) {
    const auto right = std::bit_cast<std::array<Vector, 8>>(widen<Format>(transposed(b[step])));
    for (int half = 0; half < 2; ++half) {
      const Square<float> left = widen<Format>(a[2 * step + half]);
      for (int k = 0; k < 8; ++k) {
        for (int row = 0; row < 8; ++row) halves[half][row] += left[row][k] * right[k];
      }
    }
  }
  for (int half = 0; half < 2; ++half) {
    const auto products = std::bit_cast<std::array<float, 64>>(halves[half]);
    for (int lane = 0; lane < kLanes; ++lane) {
      sums[2 * half][lane] += products[2 * lane];
      sums[2 * half + 1][lane] += products[2 * lane + 1];
    }
  }
  for (Lanes<float>& values : sums) finish_floats(values, false, false);
}

}  // namespace

void require_whole_warp(const Warp& warp, Mask mask) {
  if (mask != kAllLanes) warp.fail(~mask, "divergent warp operation: this lane takes no part");
}

Fragment transposed(const Fragment& block) {
  const auto in = std::bit_cast<Square<uint16_t>>(block);
  Square<uint16_t> out;
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) out[row][column] = in[column][row];
  }
  return std::bit_cast<Fragment>(out);
}

void multiply_add(Type type, std::span<const Fragment> a, std::span<const Fragment> b, Accumulator& sums) {
  type.kind == Type::BFloat ? multiply_add_as<kBFloat>(a, b, sums) : multiply_add_as<kHalf>(a, b, sums);
}

std::array<Fragment, 2> split_fp8(Type type, const Fragment& block) {
  const Minifloat format = format_of(type);
  const auto pairs = std::bit_cast<std::array<uint16_t, 64>>(block);
  std::array<std::array<uint16_t, 64>, 2> halves;
  for (int odd = 0; odd < 2; ++odd) {
    for (int i = 0; i < 64; ++i)
      halves[odd][i] = std::bit_cast<uint32_t>(format.decode(pairs[i] >> 8 * odd)) >> 16;
  }
  return std::bit_cast<std::array<Fragment, 2>>(halves);
}

std::array<Type, 2> decode_factor_types(Decoder& d) {
  const Type result = d.type(), left = d.type(), right = d.type();
  const bool match = left.bytes() == 2 ? left == right : left.bytes() == 1 && right.bytes() == 1;
  if (result != kF32 || !match || !left.is_real() || !right.is_real()) d.refuse("its types");
  return {left, right};
}

}  // namespace gpusim
