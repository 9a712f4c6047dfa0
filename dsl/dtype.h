#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#pragma GCC visibility push(default)

namespace attnc {

/// How a tensor's elements are stored. Generated C headers use these numbers, so they never change.
enum class DType : uint8_t {
  F32 = 1,
  F64 = 2,
  F16 = 3,
  BF16 = 4,
  F8 = 5,  ///< e4m3: finite values up to 448, and NaN
  I8 = 6,
  I32 = 7,
  I64 = 8,
  Bool = 9,   ///< one byte; anything but zero is true
  E5M2 = 10,  ///< the upper byte of an f16: finite values up to 57344, infinities and NaN
};

inline constexpr DType kAllDTypes[] = {DType::F32, DType::F64, DType::F16, DType::BF16, DType::F8,
                                       DType::I8,  DType::I32, DType::I64, DType::Bool, DType::E5M2};

std::string_view to_string(DType dtype);
/// The type called `name` ("f16", "bool", ...). Refuses other names.
DType parse_dtype(std::string_view name);
size_t size_of(DType dtype);
bool is_float(DType dtype);
/// The type in which sums of `dtype` are kept: f64 for f64, otherwise f32.
DType accumulator_of(DType dtype);

/// The value of the element at `address`.
double decode(DType dtype, const void* address);
/// Stores `value` at `address`. Floats round to nearest even; 8-bit floats and integers saturate.
void encode(DType dtype, double value, void* address);

}  // namespace attnc

#pragma GCC visibility pop
