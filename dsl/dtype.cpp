#include "attnc/dsl/dtype.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"

namespace attnc {
namespace {

/// A float format narrower than f32.
struct SmallFloat {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint32_t sign() const { return 1U << (exponent_bits + fraction_bits); }
  uint32_t nan() const { return sign() - 1; }
  /// Infinity, or the largest finite value if the format has none.
  uint32_t top() const { return has_infinity ? sign() - (1U << fraction_bits) : nan() - 1; }

  double decode(uint32_t bits) const {
    const uint32_t magnitude = bits & (sign() - 1);
    const int exponent = static_cast<int>(magnitude >> fraction_bits);
    const uint32_t one = 1U << fraction_bits;
    double value = std::ldexp(magnitude % one + (exponent > 0 ? one : 0),
                              std::max(exponent, 1) - bias() - fraction_bits);
    if (magnitude > top()) value = std::numeric_limits<double>::quiet_NaN();
    if (magnitude == top() && has_infinity) value = std::numeric_limits<double>::infinity();
    return (bits & sign()) != 0 ? -value : value;
  }

  uint32_t encode(double value) const {
    if (std::isnan(value)) return nan();
    const double magnitude = std::min(std::abs(value), std::ldexp(1.0, bias() + 2));
    const int exponent = std::max(std::ilogb(magnitude), 1 - bias());
    // A significand that rounds up to two carries into the exponent field by itself.
    const auto significand =
        static_cast<uint32_t>(std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent)));
    const uint32_t bits = (static_cast<uint32_t>(exponent + bias() - 1) << fraction_bits) + significand;
    return std::min(bits, top()) | (std::signbit(value) ? sign() : 0);
  }
};

constexpr SmallFloat kF16{5, 10, true};
constexpr SmallFloat kBF16{8, 7, true};
constexpr SmallFloat kF8{4, 3, false};
constexpr SmallFloat kE5M2{5, 2, true};
constexpr double kLargestE5M2 = 57344;

template <typename T>
T get(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void put(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

template <typename T>
T saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<T>(std::max(std::nearbyint(value), static_cast<double>(Limits::min())));
}

}  // namespace

std::string_view to_string(DType dtype) {
  switch (dtype) {
    case DType::F32: return "f32";
    case DType::F64: return "f64";
    case DType::F16: return "f16";
    case DType::BF16: return "bf16";
    case DType::F8: return "fp8";
    case DType::I8: return "i8";
    case DType::I32: return "i32";
    case DType::I64: return "i64";
    case DType::Bool: return "bool";
    case DType::E5M2: return "e5m2";
  }
  internal_error("not a type");
}

DType parse_dtype(std::string_view name) {
  // The names that NumPy, PyTorch and C have for them, with or without a module in front.
  constexpr std::pair<std::string_view, DType> kOtherNames[] = {
      {"float64", DType::F64},   {"fp64", DType::F64},         {"double", DType::F64},
      {"float32", DType::F32},   {"fp32", DType::F32},         {"float", DType::F32},
      {"float16", DType::F16},   {"fp16", DType::F16},         {"half", DType::F16},
      {"bfloat16", DType::BF16}, {"float8_e4m3fn", DType::F8}, {"fp8_e4m3", DType::F8},
      {"e4m3", DType::F8},       {"int8", DType::I8},          {"int32", DType::I32},
      {"int64", DType::I64},     {"long", DType::I64},         {"float8_e5m2", DType::E5M2},
      {"fp8_e5m2", DType::E5M2}};
  std::string word = lower_case(name);
  for (const std::string_view module : {"torch.", "numpy.", "np."}) {
    if (word.starts_with(module)) word.erase(0, module.size());
  }
  for (const auto& [other, dtype] : kOtherNames) {
    if (other == word) return dtype;
  }
  std::vector<std::string> known;
  for (const DType dtype : kAllDTypes) {
    if (to_string(dtype) == word) return dtype;
    known.emplace_back(to_string(dtype));
  }
  refuse_unknown("type", name, known);
}

size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::F64:
    case DType::I64: return 8;
    case DType::F32:
    case DType::I32: return 4;
    case DType::F16:
    case DType::BF16: return 2;
    case DType::F8:
    case DType::E5M2:
    case DType::I8:
    case DType::Bool: return 1;
  }
  internal_error("not a type");
}

bool is_float(DType dtype) { return dtype <= DType::F8 || dtype == DType::E5M2; }

DType accumulator_of(DType dtype) { return dtype == DType::F64 ? DType::F64 : DType::F32; }

double decode(DType dtype, const void* address) {
  switch (dtype) {
    case DType::F32: return get<float>(address);
    case DType::F64: return get<double>(address);
    case DType::F16: return kF16.decode(get<uint16_t>(address));
    case DType::BF16: return kBF16.decode(get<uint16_t>(address));
    case DType::F8: return kF8.decode(get<uint8_t>(address));
    case DType::E5M2: return kE5M2.decode(get<uint8_t>(address));
    case DType::I8: return get<int8_t>(address);
    case DType::I32: return get<int32_t>(address);
    case DType::I64: return static_cast<double>(get<int64_t>(address));
    case DType::Bool: return get<uint8_t>(address) != 0 ? 1 : 0;
  }
  internal_error("not a type");
}

void encode(DType dtype, double value, void* address) {
  switch (dtype) {
    case DType::F32: return put(address, static_cast<float>(value));
    case DType::F64: return put(address, value);
    case DType::F16: return put(address, static_cast<uint16_t>(kF16.encode(value)));
    case DType::BF16: return put(address, static_cast<uint16_t>(kBF16.encode(value)));
    case DType::F8: return put(address, static_cast<uint8_t>(kF8.encode(value)));
    case DType::E5M2:
      return put(address, static_cast<uint8_t>(kE5M2.encode(std::clamp(value, -kLargestE5M2, kLargestE5M2))));
    case DType::I8: return put(address, saturate<int8_t>(value));
    case DType::I32: return put(address, saturate<int32_t>(value));
    case DType::I64: return put(address, saturate<int64_t>(value));
    case DType::Bool: return put(address, static_cast<uint8_t>(value != 0));
  }
}

}  // namespace attnc
