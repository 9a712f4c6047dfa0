// What the threads of a block do together: shuffles, shared memory and copies.

//@ exchange
// What the lane holds whose number differs from this one's in `bit`.
template <typename T>
DEVICE T exchange(T x, int bit) { return __shfl_xor_sync(~0u, x, bit); }
DEVICE float exchange(float x, int bit) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(x), "r"(bit));
  return other;
}

//@ sum_across
// Over the lanes whose numbers differ in the bits from kFirst up to kEnd. They all get the same result.
template <int kFirst, int kEnd>
DEVICE real sum_across(real x) {
  UNROLL for (int bit = kFirst; bit < kEnd; bit *= 2) x += exchange(x, bit);
  return x;
}

//@ sum_of_lanes
DEVICE real sum_of_lanes(real x, int lanes) {
  UNROLL for (int bit = 1; bit < lanes; bit *= 2) x += exchange(x, bit);
  return x;
}

//@ max_across
template <int kFirst, int kEnd, typename T>
DEVICE T max_across(T x) {
  UNROLL for (int bit = kFirst; bit < kEnd; bit *= 2) x = ::max(x, exchange(x, bit));
  return x;
}

//@ fence_shared
// Bulk copies and a warpgroup's dots read shared memory by another path, which ordinary writes must first be shown to.
DEVICE void fence_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

//@ barrier
template <bool kHasWarpgroupDots>
DEVICE void barrier() {
  if constexpr (kHasWarpgroupDots) fence_shared();
  __syncthreads();
}

//@ Tile
// A matrix in shared memory. It is cut into panels of columns, each up to 128 bytes wide and stored row by row. Within
// a row, the 16-byte chunks are permuted by the row's number, so a column of chunks meets every bank once in 8 rows.
template <typename T, int kRows, int kColumns>
struct Tile {
  typedef T Element;
  static constexpr unsigned kChunk = 16 / sizeof(T);
  static constexpr unsigned kChunks = (kColumns + kChunk - 1) / kChunk;
  static constexpr unsigned kPanel = kChunks % 8 == 0 ? 8 : kChunks & -kChunks;

  DEVICE static constexpr unsigned chunk_at(unsigned row, unsigned column) {
    const unsigned chunk = column / kChunk;
    return chunk / kPanel * (kRows * kPanel) + row * kPanel + (chunk % kPanel ^ row / (8 / kPanel) % kPanel);
  }
  DEVICE T& operator()(unsigned row, unsigned column) {
    return kRows == 1 ? ((T*)chunks)[column] : chunks[chunk_at(row, column)].at[column % kChunk];
  }

  DEVICE unsigned address() const { return __cvta_generic_to_shared(chunks); }
  // Of the chunk at (row + rows, column). Where `rows` is a constant, that is a constant past one of a few registers.
  DEVICE unsigned address(unsigned row, unsigned rows, unsigned column) const {
    return address() + chunk_at(row + rows % 8, column) * 16 + rows / 8 * 8 * kPanel * 16;
  }

  // For a warpgroup's dot: where the part from (row, column) on begins, the chunks from one panel to the next and from
  // 8 rows to the next 8, and the permutation.
  DEVICE u64 descriptor(unsigned row, unsigned column) const {
    constexpr u64 kShape = u64(kRows * kPanel) << 16 | u64(8 * kPanel) << 32 | u64(kPanel == 8 ? 1 : kPanel == 4 ? 2 : 3) << 62;
    return kShape >> 32 << 32 | unsigned(kShape) + address() % 0x40000 / 16 + chunk_at(0, column) + row * kPanel;
  }

  Run<T, kChunk> chunks[kRows * kChunks];
};

//@ shared_tile
template <typename T>
DEVICE T& shared_tile(int offset) {
  extern __shared__ __align__(1024) char attnc_shared[];
  return *(T*)(attnc_shared + offset);
}

//@ copy_chunk sm_80
// Starts copying 16 bytes to an address in shared memory, or zeros if there are none to read.
DEVICE void copy_chunk(unsigned to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
}

//@ copy_chunk
DEVICE void copy_chunk(unsigned to, const void* from, bool exists) {
  *(uint4*)__cvta_shared_to_generic(to) = exists ? *(const uint4*)from : uint4{};
}

//@ copy_word
DEVICE void copy_word(void* to, const void* from, bool exists) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from),
               "r"(exists ? 4 : 0) : "memory");
}

//@ advance
// Hidden from the optimiser, which would keep a register for each multiple of the step.
template <typename T>
DEVICE void advance(T*& from, i64 step) { asm("add.s64 %0, %0, %1;" : "+l"(from) : "l"(step * i64(sizeof(T)))); }

//@ commit_copies
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

//@ await_copies
template <int kPending>
DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory"); }

//@ await_all_copies
DEVICE void await_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

//@ find_run
// The last of `runs` runs whose first place is at or before `place`.
template <typename Function>
DEVICE i64 find_run(i64 place, i64 runs, Function first_place) {
  i64 low = 0;
  while (runs > 1) {
    if (first_place(low + runs / 2) <= place) low += runs / 2;
    runs -= runs / 2;
  }
  return low;
}

//@ find_step
// The first step from `from` on that is taken, or a position past the last. Each lane of the warp tests one step.
template <typename Function>
DEVICE i64 find_step(i64 from, i64 limit, int stride, Function is_taken) {
  const auto is_step = [&](i64 position) { return stride > 0 ? position < limit : position >= limit; };
  NO_UNROLL for (; is_step(from); from += 32 * stride) {
    const i64 own = from + int(threadIdx.x % 32) * stride;
    const unsigned taken = __ballot_sync(~0u, is_step(own) && is_taken(own));
    if (taken != 0) return from + __popc(taken - 1 & ~taken) * stride;
  }
  return from;
}

//@ claim
// Each lane of a block of one warp adds an amount that is not negative to its counter, and gets what that holds after
// the lower lanes' turns.
DEVICE i64 claim(i64* counter, i64 amount) {
  const int lane = threadIdx.x % 32;
  const unsigned own = unsigned(i64(counter) / 8);
  __syncthreads();
  i64 before = *counter;
  // The lanes that share the counter agree in each bit of its address.
  unsigned peers = ~0u;
  unsigned differs = own ^ __shfl_sync(~0u, own, 0);
  NO_UNROLL for (; __any_sync(~0u, differs != 0); differs >>= 4) {
    UNROLL for (int bit = 0; bit < 4; ++bit) {
      const bool is_set = differs >> bit & 1;
      peers &= __ballot_sync(~0u, is_set) ^ (is_set ? 0 : ~0u);
    }
  }
  NO_UNROLL for (int bit = 0; __any_sync(~0u, amount >> bit > 0); ++bit)
    before += i64(__popc(__ballot_sync(~0u, amount >> bit & 1) & peers & ((1u << lane) - 1))) << bit;
  __syncthreads();
  if (peers >> lane == 1) *counter = before + amount;
  return before;
}

//@ sum_of_runs
// Each warp works it out for itself.
template <typename Function>
DEVICE i64 sum_of_runs(i64 runs, Function count) {
  i64 sum = 0;
  NO_UNROLL for (i64 run = threadIdx.x % 32; run < runs; run += 32) sum += count(run);
  UNROLL for (int bit = 1; bit < 32; bit *= 2) sum += exchange(sum, bit);
  return sum;
}

//@ run_at
// The run that holds `place` when they lie end to end, or `runs`. A warp takes 32 of them at a time.
template <typename Function>
DEVICE i64 run_at(i64 place, i64 runs, Function count) {
  const int lane = threadIdx.x % 32;
  NO_UNROLL for (i64 first = 0; first < runs; first += 32) {
    i64 end = first + lane < runs ? count(first + lane) : 0;
    UNROLL for (int gap = 1; gap < 32; gap *= 2) {
      const i64 earlier = __shfl_up_sync(~0u, end, gap);
      if (lane >= gap) end += earlier;
    }
    const int passed = __popc(__ballot_sync(~0u, end <= place));
    if (passed < 32) return first + passed;
    place -= __shfl_sync(~0u, end, 31);
  }
  return runs;
}

//@ any_entry
template <typename Function>
DEVICE bool any_entry(i64 entries, Function holds) {
  bool found = false;
  UNROLL_A_LITTLE for (i64 entry = threadIdx.x; entry < entries; entry += blockDim.x) found |= holds(entry);
  return __syncthreads_or(found);
}

//@ start_next_kernel
DEVICE void start_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }

//@ await_kernel
DEVICE void await_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

//@ report
// Whether any thread of the block has found a fault.
DEVICE bool report(int* status, int fault) {
  if (fault != 0 && status != nullptr) atomicMax(status, fault);
  return __syncthreads_or(fault);
}
