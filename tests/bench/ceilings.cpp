// What the processor and its memory can do at best, as loops for ceilings.py to time.
#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Words2 = uint64_t __attribute__((vector_size(16)));

/// Makes the compiler produce a value that nothing reads.
template <typename T>
[[gnu::always_inline]] inline void keep(const T& value) {
  asm volatile("" : : "m"(value));
}

/// Runs independent chains of multiply-adds, enough to hide their latency, and gives the flops.
template <typename Floats, int Chains>
[[gnu::always_inline]] inline int64_t multiply_add(int64_t steps) {
  Floats sums[Chains];
  for (int n = 0; n < Chains; ++n) sums[n] = Floats{} + static_cast<float>(n);
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (Floats& sum : sums) sum = sum * 0.999F + 0.3F;
  }
  Floats total = {};
  for (const Floats& sum : sums) total += sum;
  keep(total);
  return steps * Chains * 2 * (sizeof(Floats) / sizeof(float));
}

/// Adds up every word of a block, cut into equal streams that advance together, a cache line at a time.
template <typename Words>
[[gnu::always_inline]] inline void add_up(const char* block, int64_t bytes, int streams, int ahead) {
  constexpr int kLine = 64;
  constexpr int kVectors = kLine / sizeof(Words);
  const int64_t length = bytes / streams;
  Words sums[kVectors] = {};
  for (const char* front = block; front < block + length; front += kLine) {
    for (const char* line = front; line < block + bytes; line += length) {
      if (ahead != 0) __builtin_prefetch(line + ahead);
      for (int n = 0; n < kVectors; ++n) sums[n] += reinterpret_cast<const Words*>(line)[n];
    }
  }
  for (const Words sum : sums) keep(sum);
}

#ifdef __x86_64__

[[gnu::target("avx512f")]] int64_t multiply_add_avx512(int64_t steps) {
  return multiply_add<__v16sf, 16>(steps);
}
[[gnu::target("avx2,fma")]] int64_t multiply_add_avx2(int64_t steps) {
  return multiply_add<__v8sf, 12>(steps);
}

int64_t multiply_add_widest(int64_t steps) {
  if (__builtin_cpu_supports("avx512f")) return multiply_add_avx512(steps);
  if (__builtin_cpu_supports("avx2")) return multiply_add_avx2(steps);
  return multiply_add<Floats4, 12>(steps);
}

[[gnu::target("avx512f")]] void add_up_avx512(const char* block, int64_t bytes, int streams, int ahead) {
  add_up<__v8du>(block, bytes, streams, ahead);
}
[[gnu::target("avx2")]] void add_up_avx2(const char* block, int64_t bytes, int streams, int ahead) {
  add_up<__v4du>(block, bytes, streams, ahead);
}

void add_up_widest(const char* block, int64_t bytes, int streams, int ahead) {
  if (__builtin_cpu_supports("avx512f")) return add_up_avx512(block, bytes, streams, ahead);
  if (__builtin_cpu_supports("avx2")) return add_up_avx2(block, bytes, streams, ahead);
  add_up<Words2>(block, bytes, streams, ahead);
}

[[gnu::target("avx512f,avx512bf16")]] int64_t dot_bf16_avx512(int64_t steps) {
  constexpr int kChains = 16;
  const auto pairs = reinterpret_cast<__m512bh>(_mm512_set1_epi32(0x3F12BF11));
  __m512 sums[kChains];
  for (int n = 0; n < kChains; ++n) sums[n] = _mm512_set1_ps(static_cast<float>(n));
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (__m512& sum : sums) sum = _mm512_dpbf16_ps(sum, pairs, pairs);
  }
  __m512 total = {};
  for (const __m512& sum : sums) total += sum;
  keep(total);
  return steps * kChains * 4 * (sizeof(__m512) / sizeof(float));
}

int64_t dot_bf16(int64_t steps) { return __builtin_cpu_supports("avx512bf16") ? dot_bf16_avx512(steps) : 0; }

#else

int64_t multiply_add_widest(int64_t steps) { return multiply_add<Floats4, 24>(steps); }

void add_up_widest(const char* block, int64_t bytes, int streams, int ahead) {
  add_up<Words2>(block, bytes, streams, ahead);
}

int64_t dot_bf16(int64_t /*steps*/) { return 0; }

#endif

int64_t flops_on_threads(int threads, int64_t (*loop)(int64_t), int64_t steps) {
  int64_t flops = 0;
#pragma omp parallel num_threads(threads) reduction(+ : flops)
  flops += loop(steps);
  return flops;
}

}  // namespace

extern "C" {

/// Runs f32 multiply-adds on the widest vectors, and gives the flops done.
int64_t bench_multiply_add(int threads, int64_t steps) {
  return flops_on_threads(threads, multiply_add_widest, steps);
}

/// Runs bf16 dot products, and gives the flops done: 0 on a processor that has none.
int64_t bench_dot_bf16(int threads, int64_t steps) { return flops_on_threads(threads, dot_bf16, steps); }

/// Reads a buffer once, prefetching `ahead` bytes in front if that is not 0. Each thread's every stream must
/// come to whole, aligned cache lines.
void bench_read(int threads, const char* buffer, int64_t bytes, int streams, int ahead) {
  const int64_t share = bytes / threads;
#pragma omp parallel for num_threads(threads)
  for (int thread = 0; thread < threads; ++thread) {
    add_up_widest(buffer + thread * share, share, streams, ahead);
  }
}
}
