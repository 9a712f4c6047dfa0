// Ordinary CUDA C++ goes through NVRTC, and must give what the host gives.

#include <fmt/core.h>

#include <bit>
#include <cfenv>
#include <cmath>
#include <numeric>

#include "harness.h"

namespace gpusim::tests {
namespace {

using attnc::DType;

/// NVRTC has one code generator for GPUs up to sm_90, and another for newer ones.
struct Instructions : testing::TestWithParam<const char*> {
  ScopedContext context{Sm120};
};

INSTANTIATE_TEST_SUITE_P(Compiled, Instructions, testing::Values("sm_90", "sm_120"),
                         [](const auto& info) { return info.param; });

/// A function of `a` and `b`, as CUDA C++ and for the host.
template <class In, class Out = In>
struct Formula {
  std::string device;
  Out (*host)(In a, In b);
};

#define AS(device, ...) \
  {device, []([[maybe_unused]] In a, [[maybe_unused]] In b) -> Out { return __VA_ARGS__; }}
#define SAME(...) AS(#__VA_ARGS__, __VA_ARGS__)

template <class T>
std::string cuda_name() {
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? "float" : "double";
  return std::string(std::is_signed_v<T> ? "" : "unsigned ") + (sizeof(T) == 2   ? "short"
                                                                : sizeof(T) == 4 ? "int"
                                                                                 : "long");
}

constexpr char kFormulaPrelude[] = R"(
typedef unsigned long Wide;
#define PTX(type, out, text, in) [&] { type r; asm(text : out(r) : in(a), in(b)); return r; }()
#define TO_HALF(text) PTX(unsigned short, "=h", text, "f")
#define WORD(text) PTX(unsigned, "=r", text, "r")
__device__ __noinline__ double2 apart(double a, double b) { return a < b ? make_double2(a, b) : make_double2(b, a); }
)";

template <class T>
bool is_close(T got, T expected, int ulps) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(expected)) return std::isnan(got);
    if (ulps == 0 && std::signbit(got) != std::signbit(expected)) return false;
    for (int i = 0; i < ulps; ++i) got = std::nextafter(got, expected);
  }
  return got == expected;
}

/// Tries each formula on every pair of the values.
template <class In, class Out>
void expect_formulas(const std::vector<In>& values, const std::vector<Formula<In, Out>>& formulas,
                     int ulps = 0) {
  std::string source = kFormulaPrelude + fmt::format(R"(
    typedef {} In;
    extern "C" __global__ void k(const In* in, {}* out) {{
      const In a = in[threadIdx.x], b = in[blockIdx.x];
      out += (blockIdx.x * blockDim.x + threadIdx.x) * {};)",
                                                     cuda_name<In>(), cuda_name<Out>(), formulas.size());
  for (const auto& formula : formulas) source += "\n*out++ = " + formula.device + ";";
  const Buffer<Out> out(values.size() * values.size() * formulas.size());
  check(launch(load(ptx_of(source + "}", Instructions::GetParam()), "k"), shape(values.size(), values.size()),
               Buffer(values), out));
  const std::vector<Out> results = out.read();
  for (size_t f = 0; f < formulas.size(); ++f) {
    for (size_t pair = 0; pair < values.size() * values.size(); ++pair) {
      const In a = values[pair % values.size()], b = values[pair / values.size()];
      const Out got = results[pair * formulas.size() + f], expected = formulas[f].host(a, b);
      if (is_close(got, expected, ulps)) continue;
      ADD_FAILURE() << fmt::format("{} at a = {}, b = {} gives {}, not {}", formulas[f].device, a, b, got,
                                   expected);
      break;
    }
  }
}

template <class T>
std::vector<T> edge_integers() {
  std::vector<T> values = {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
  for (const int64_t value :
       {0L, 1L, 2L, 7L, 15L, 31L, 32L, 33L, 64L, 200L, 0x8123L, 0x7654abcdL, 0x1234567890abcdefL}) {
    values.push_back(value);
    values.push_back(-value);
  }
  return values;
}

template <class T>
std::vector<T> edge_reals() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {Limits::quiet_NaN()};
  for (const double value : std::initializer_list<double>{0,
                                                          Limits::denorm_min(),
                                                          1e-39,
                                                          0x1p-25,
                                                          0x1.8p-24,
                                                          3e-6,
                                                          0.003,
                                                          0.1,
                                                          0.5,
                                                          1,
                                                          0x1.002p0,
                                                          0x1.006p0,
                                                          0x1.01p0,
                                                          0x1.03p0,
                                                          1.5,
                                                          2.5,
                                                          3.14159,
                                                          20,
                                                          87,
                                                          464,
                                                          65519,
                                                          65520,
                                                          3e9,
                                                          1e19,
                                                          1e30,
                                                          Limits::max(),
                                                          Limits::infinity()}) {
    values.push_back(value);
    values.push_back(-value);
  }
  return values;
}

/// Computes on the host in a rounding mode.
template <class T, class Compute>
auto rounded(int mode, T a, T b, Compute compute) {
  const volatile T x = a, y = b;
  std::fesetround(mode);
  const volatile auto result = compute(T(x), T(y));
  std::fesetround(FE_TONEAREST);
  return result;
}

template <class Integer>
Integer clamped(long double x) {
  return std::clamp<long double>(x, std::numeric_limits<Integer>::min(), std::numeric_limits<Integer>::max());
}

uint32_t bits_in(DType dtype, double value) {
  uint32_t bits = 0;
  attnc::encode(dtype, value, &bits);
  return std::isnan(value) ? (dtype == DType::F8 ? 0x7f : 0x7fff) : bits;
}

double value_in(DType dtype, uint32_t bits) { return attnc::decode(dtype, &bits); }

/// The neighbour of the nearest value, if that lies on the wrong side.
uint32_t bits_toward(double goal, DType dtype, double value) {
  const uint32_t nearest = bits_in(dtype, value);
  const double got = value_in(dtype, nearest);
  if (!(goal > value ? got < value : got > value)) return nearest;
  return std::abs(got) > std::abs(value) ? nearest - 1 : nearest + 1;
}

template <class In>
void expect_integer_arithmetic() {
  using Out = In;
  using Wide = unsigned long;
  expect_formulas<In, Out>(
      edge_integers<In>(),
      {SAME(Wide(a) + b), SAME(Wide(a) - b), SAME(Wide(a) * b + 3), SAME(b == 0 || b == In(-1) ? 0 : a / b),
       SAME(b == 0 || b == In(-1) ? 0 : a % b), SAME(a / 7), SAME(a % 10), SAME(a < b ? a : b),
       SAME(a < b ? b : a), SAME(a < 1 ? -Wide(a) : Wide(a)), SAME((a & b) ^ (~a | 5)),
       SAME(Wide(a) << (b & 15)), SAME(a >> (b & 15)), SAME(a <= b), SAME((a > 3) != (b >= 9)),
       SAME(static_cast<signed char>(a) + static_cast<unsigned char>(b)),
       SAME(__int128_t(a) * (b / 2) >> 8 * sizeof(In)), SAME(a >> 3 & 31)});
}

template <class In>
void expect_real_arithmetic() {
  using Out = In;
  using std::ceil, std::copysign, std::fabs, std::floor, std::fma, std::fmod, std::rint, std::round,
      std::sqrt, std::trunc;
  expect_formulas<In, Out>(
      edge_reals<In>(), {SAME(a + b),
                         SAME(a - b),
                         SAME(a * b),
                         SAME(a / b),
                         SAME(1 / a),
                         SAME(fma(a, b, a)),
                         SAME(sqrt(a)),
                         SAME(-a),
                         SAME(fabs(a)),
                         SAME(copysign(a, b)),
                         SAME(floor(a)),
                         SAME(ceil(a)),
                         SAME(rint(a)),
                         SAME(trunc(a)),
                         SAME(round(a)),
                         SAME(fmod(a, b)),
                         SAME(float(a)),
                         SAME(a < b),
                         SAME(!(a >= b)),
                         SAME(a != b),
                         SAME(a == b ? a : 2),
                         AS("isnan(a)", std::isnan(a)),
                         AS("isinf(a)", std::isinf(a)),
                         AS("fmax(a, b)", a == b ? (std::signbit(a) ? b : a) : std::fmax(a, b)),
                         AS("fmin(a, b)", a == b ? (std::signbit(a) ? a : b) : std::fmin(a, b)),
                         AS("apart(a, b).x - 2 * apart(b, a).y", (a < b ? a : b) - 2.0 * (b < a ? a : b))});
}

template <class In>
void expect_library_functions() {
  using Out = In;
  using std::cos, std::erf, std::exp, std::exp2, std::expm1, std::log, std::log1p, std::log2, std::pow,
      std::sin, std::tanh;
  // CUDA promises 4 units in the last place for pow and fewer for the others, and the host may be off by one.
  expect_formulas<In, Out>(edge_reals<In>(),
                           {SAME(exp(a)), SAME(exp2(a)), SAME(expm1(a)), SAME(log(a)), SAME(log2(a)),
                            SAME(log1p(a)), SAME(tanh(a)), SAME(sin(a)), SAME(cos(a)), SAME(erf(a)),
                            SAME(pow(a, b)), AS("rsqrt(a)", 1 / std::sqrt(a))},
                           5);
}

TEST_P(Instructions, DoIntegerArithmetic) {
  expect_integer_arithmetic<int16_t>();
  expect_integer_arithmetic<uint16_t>();
  expect_integer_arithmetic<int32_t>();
  expect_integer_arithmetic<uint32_t>();
  expect_integer_arithmetic<int64_t>();
  expect_integer_arithmetic<uint64_t>();
}

TEST_P(Instructions, WorkOnBits) {
  using In = uint32_t;
  using Out = uint32_t;
  expect_formulas<In, Out>(
      edge_integers<In>(),
      {AS("__popc(a)", std::popcount(a)), AS("__clz(a)", std::countl_zero(a)),
       AS("__ffs(a)", a ? std::countr_zero(a) + 1 : 0), AS("__clz(__brev(a))", std::countr_zero(a)),
       AS("__funnelshift_l(a, a, b)", std::rotl(a, b % 32)),
       AS("__funnelshift_rc(a, 5, b)", (5UL << 32 | a) >> std::min(b, 32U)),
       AS("__byte_perm(a, b, 0x7140)", (a & 0xff) | (b & 0xff) << 8 | (a & 0xff00) << 8 | (b & 0xff000000)),
       AS(R"(WORD("prmt.b32 %0, %1, %2, 0x8880;"))", int8_t(a)),
       AS(R"(WORD("lop3.b32 %0, %1, %2, 0xff00, 0xe2;"))", (a & b) | (~b & 0xff00)),
       AS(R"(WORD("bfe.s32 %0, %1, 8, 8;"))", int8_t(a >> 8)),
       AS(R"(WORD("bfe.u32 %0, %1, 28, 8;"))", a >> 28),
       AS(R"(WORD("bfi.b32 %0, %1, %2, 4, 8;"))", (b & ~0xff0) | (a & 0xff) << 4),
       AS(R"(WORD("shl.b32 %0, %1, %2;"))", b < 32 ? a << b : 0),
       AS(R"(WORD("shr.s32 %0, %1, %2;"))", int32_t(a) >> std::min(b, 31U)),
       AS(R"(WORD("cvt.sat.s8.s32 %0, %1;"))", clamped<int8_t>(int32_t(a))),
       AS(R"(WORD("{ .reg .b16 x, y; mov.b32 {x, y}, %1; mov.b32 %0, {y, x}; }"))", std::rotl(a, 16)),
       AS(R"(WORD("{ .reg .b32 x; sub.cc.u32 x, %1, %2; subc.u32 %0, 9, 0; }"))", 9 - (a < b))});
}

TEST_P(Instructions, DoRealArithmetic) {
  expect_real_arithmetic<float>();
  expect_real_arithmetic<double>();
}

TEST_P(Instructions, RunTheMathLibrary) {
  expect_library_functions<float>();
  expect_library_functions<double>();
}

TEST_P(Instructions, RoundAndFlushAsTold) {
  using In = float;
  using Out = float;
  expect_formulas<In, Out>(
      edge_reals<In>(),
      {AS("__fadd_rd(a, b)", rounded(FE_DOWNWARD, a, b, std::plus<In>())),
       AS("__fmul_ru(a, b)", rounded(FE_UPWARD, a, b, std::multiplies<In>())),
       AS("__fdiv_rz(a, b)", rounded(FE_TOWARDZERO, a, b, std::divides<In>())),
       AS("__saturatef(a)", a > 0 ? std::min(a, 1.0F) : 0),
       AS(R"(PTX(float, "=f", "abs.ftz.f32 %0, %1;", "f"))", std::abs(a) < 0x1p-126F ? 0 : std::abs(a)),
       AS(R"(PTX(float, "=f", "set.leu.f32.f32 %0, %1, %2;", "f"))", !(a > b))});
}

TEST_P(Instructions, ConvertFromFloats) {
  using In = float;
  using Out = int64_t;
  using enum DType;
  expect_formulas<In, Out>(
      edge_reals<In>(),
      {AS("__float2int_rn(a)", std::isnan(a) ? 0 : clamped<int32_t>(std::rint(a))),
       AS("__float2uint_ru(a)", std::isnan(a) ? 0 : clamped<uint32_t>(std::ceil(a))),
       AS("__float2ll_rd(a)", std::isnan(a) ? INT64_MIN : clamped<int64_t>(std::floor(a))),
       AS(R"(TO_HALF("cvt.rn.f16.f32 %0, %1;"))", bits_in(F16, a)),
       AS(R"(TO_HALF("cvt.rz.f16.f32 %0, %1;"))", bits_toward(0, F16, a)),
       AS(R"(TO_HALF("cvt.rm.f16.f32 %0, %1;"))", bits_toward(-INFINITY, F16, a)),
       AS(R"(TO_HALF("cvt.rp.bf16.f32 %0, %1;"))", bits_toward(INFINITY, BF16, a)),
       AS(R"(PTX(unsigned, "=r", "cvt.rn.f16x2.f32 %0, %1, %2;", "f"))",
          bits_in(F16, a) << 16 | bits_in(F16, b)),
       AS(R"(PTX(unsigned, "=r", "cvt.rn.bf16x2.f32 %0, %1, %2;", "f"))",
          bits_in(BF16, a) << 16 | bits_in(BF16, b)),
       AS(R"(TO_HALF("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"))", bits_in(F8, a) << 8 | bits_in(F8, b))});
}

TEST_P(Instructions, ConvertToFloats) {
  using In = uint32_t;
  using Out = uint32_t;
  using enum DType;
  std::vector<In> values = edge_integers<In>();
  values.insert(values.end(), {0x7c007f80, 0xfc00ff80, 0x7bff007e, 0x3c003555, 0x040003ff});
  expect_formulas<In, Out>(
      values, {AS("__float_as_uint(float(a))", bits_in(F32, a)),
               AS("__float_as_uint(__int2float_rz(a))", bits_toward(0, F32, int32_t(a))),
               AS("__float_as_uint(float((unsigned long)a << 32 | b))",
                  std::bit_cast<Out>(float(uint64_t{a} << 32 | b))),
               AS(R"(WORD("{ .reg .b16 x; mov.b32 {_, x}, %1; cvt.f32.f16 %0, x; }"))",
                  std::isnan(value_in(F16, a >> 16)) ? 0x7fffffff : bits_in(F32, value_in(F16, a >> 16))),
               AS(R"(WORD("{ .reg .b16 x; mov.b32 {x, _}, %1; cvt.rn.f16x2.e4m3x2 %0, x; }"))",
                  bits_in(F16, value_in(F8, a >> 8)) << 16 | bits_in(F16, value_in(F8, a))),
               AS(R"(WORD("mul.rn.bf16x2 %0, %1, %2;"))",
                  bits_in(BF16, value_in(BF16, a >> 16) * value_in(BF16, b >> 16)) << 16 |
                      bits_in(BF16, value_in(BF16, a) * value_in(BF16, b)))});
}

TEST_P(Instructions, ExchangeBetweenThreads) {
  // There are 64 threads, and `a` is each one's index.
  using In = int;
  using Out = int;
  std::vector<In> threads(64);
  std::iota(threads.begin(), threads.end(), 0);
  expect_formulas<In, Out>(
      threads,
      {AS("__shfl_sync(~0u, a, b)", a / 32 * 32 + b % 32), AS("__shfl_sync(~0u, a, b, 4)", a / 4 * 4 + b % 4),
       AS("__shfl_xor_sync(~0u, a, b % 32)", a ^ b % 32),
       AS("__shfl_up_sync(~0u, a, 3, 8)", a % 8 < 3 ? a : a - 3),
       AS("__shfl_down_sync(~0u, a, 3, 16)", a % 16 > 12 ? a : a + 3),
       AS("(a & 1 ? __shfl_xor_sync(0xaaaaaaaa, a, 2) : -1)", a & 1 ? a ^ 2 : -1),
       AS("__ballot_sync(~0u, a == b)", a / 32 == b / 32 ? 1U << b % 32 : 0),
       AS("__any_sync(~0u, a == b)", a / 32 == b / 32), AS("__all_sync(~0u, a <= b)", (a | 31) <= b),
       AS("__reduce_max_sync(~0u, a - b)", (a | 31) - b), AS("__syncthreads_or(a == 2 * b)", b < 32),
       AS("__syncthreads_and(a <= b)", b == 63), AS("__syncthreads_count(a < b)", b)});
}

TEST_P(Instructions, ReachEverySpace) {
  Entry* entry = load(ptx_of(R"(
    struct Big { char tag; short items[6]; };
    __constant__ int primes[4] = {2, 3, 5, 7};
    __device__ signed char steps[2] = {-1, 1};
    __device__ __noinline__ int peek(const int* anywhere) { return *anywhere; }
    extern "C" __global__ void k(char pad, const __grid_constant__ Big big, int* out, float* total) {
      __shared__ int fixed[4];
      extern __shared__ int dynamic[];
      const int t = threadIdx.x;
      int own[3] = {t, t + 10, t + 20};
      fixed[t] = 100 + t;
      dynamic[t] = 200 + t;
      __syncthreads();
      const int* places[4] = {own + 1, fixed + 3, dynamic, primes + 2};
      out[t] = peek(places[t]);
      out[4 + t] = big.items[t + pad] * steps[t % 2];
      switch (t + pad) {
        case 0: out[8] = 1; break;
        case 1: atomicMax(out + 8, 40); break;
        case 2: atomicAdd(out + 9, 5); break;
        case 3: atomicMin(out + 10, -6); break;
        case 4: atomicExch(out + 11, 7); break;
        case 5: out[9] = 2; break;
        case 6: out[10] = 3; break;
      }
      atomicAdd(total, t + 0.5f);
    })",
                             GetParam()),
                      "k");
  struct Big {
    char tag;
    int16_t items[6];
  };
  const Buffer out(std::vector<int>(12));
  const Buffer total(std::vector<float>(1));
  check(launch(entry, shape(1, 4, 16), char{1}, Big{0, {1, -2, 3, -4, 5, 6}}, out, total));
  EXPECT_THAT(out.read(), testing::ElementsAre(10, 103, 200, 5, 2, 3, 4, 5, 40, 5, -6, 7));
  EXPECT_EQ(total.read()[0], 8);
}

}  // namespace
}  // namespace gpusim::tests
