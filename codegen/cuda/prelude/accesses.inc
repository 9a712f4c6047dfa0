// Loads and stores of tensors' elements.
//
// A guarded access is one predicated instruction. As an `if` it would be a branch that works out its whole address
// again, and that waits for its load before the next is asked for.

//@ TensorMap
// The driver fills it in, and only the copy engine reads it.
struct alignas(64) TensorMap { u64 words[16]; };

//@ as
template <typename To, typename From>
DEVICE To as(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

//@ GUARDED
#define GUARDED(instruction) "{ .reg .pred holds; setp.ne.b32 holds, %1, 0; @holds " instruction "; }"

//@ load_if
template <typename T>
DEVICE T load_if(int holds, const T* from) {
  if constexpr (sizeof(T) == 8) {
    u64 bits = 0;
    asm(GUARDED("ld.global.nc.b64 %0, [%2]") : "+l"(bits) : "r"(holds), "l"(from));
    return as<T>(bits);
  } else {
    unsigned bits = 0;
    asm(GUARDED("ld.global.nc.u%3 %0, [%2]") : "+r"(bits) : "r"(holds), "l"(from), "n"(8 * sizeof(T)));
    return as<T>(bits);
  }
}

//@ load_written_if
// For a tensor that the kernel may also write, under this name or another.
template <typename T>
DEVICE T load_written_if(bool holds, const T* from) { return holds ? *from : T{}; }

//@ store_if
template <typename T>
DEVICE void store_if(int holds, void* to, T x) {
  if constexpr (sizeof(T) == 1) {
    asm volatile(GUARDED("st.global.b8 [%0], %2")::"l"(to), "r"(holds), "h"(u16(as<u8>(x))));
  } else if constexpr (sizeof(T) == 2) {
    asm volatile(GUARDED("st.global.b16 [%0], %2")::"l"(to), "r"(holds), "h"(as<u16>(x)));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile(GUARDED("st.global.b32 [%0], %2")::"l"(to), "r"(holds), "r"(as<unsigned>(x)));
  } else if constexpr (sizeof(T) == 8) {
    asm volatile(GUARDED("st.global.b64 [%0], %2")::"l"(to), "r"(holds), "l"(as<u64>(x)));
  } else {
    const ulonglong2 halves = as<ulonglong2>(x);
    asm volatile(GUARDED("st.global.v2.b64 [%0], {%2, %3}")::"l"(to), "r"(holds), "l"(halves.x), "l"(halves.y));
  }
}

//@ Run
// Neighbours that move as one.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Run { T at[kCount]; };

//@ load_run
// Zeros, unless the guard holds.
template <int kCount, typename T>
DEVICE void load_run(real* to, bool holds, const T* from) {
  Run<unsigned, kCount * sizeof(T) / 4> words{};
  if (holds) words = *(const decltype(words)*)from;
  const auto elements = as<Run<T, kCount>>(words);
  UNROLL for (int n = 0; n < kCount; ++n) {
    if constexpr (sizeof(T) == 2) {
      to[n] = widen(elements.at[n]);
    } else {
      to[n] = elements.at[n];
    }
  }
}

//@ run_of
// The values in the type that `like` points to.
template <typename T, int kCount>
DEVICE auto run_of(const T* like, const real (&values)[kCount]) {
  if constexpr (sizeof(T) == 2) {
    Run<unsigned, kCount / 2> words;
    UNROLL for (int n = 0; n < kCount; n += 2) words.at[n / 2] = pack(like, values[n], values[n + 1]);
    return words;
  } else {
    Run<T, kCount> elements;
    UNROLL for (int n = 0; n < kCount; ++n) elements.at[n] = values[n];
    return elements;
  }
}

//@ store_run
template <typename T, int kCount>
DEVICE void store_run(T* to, const real (&values)[kCount]) {
  // The compiler would store a struct of four words one at a time.
  if constexpr (sizeof(T) * kCount == 16) {
    *(uint4*)to = as<uint4>(run_of(to, values));
  } else {
    *(decltype(run_of(to, values))*)to = run_of(to, values);
  }
}
