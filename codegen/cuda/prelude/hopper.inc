// What the roles of a block on Hopper are made of: rings of buffers, bulk copies, and turns between blocks.

//@ warp_index
// The shuffle shows the compiler that all lanes agree.
DEVICE unsigned warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

//@ of_first_lane
DEVICE i64 of_first_lane(i64 x) { return __shfl_sync(~0u, unsigned(x), 0); }

//@ keep_registers
// Each thread of the warpgroup gives up registers, or takes those that others have given up.
template <int kCount>
DEVICE void keep_registers() {
  if constexpr (kCount < 96) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
  }
}

//@ role_meeting
template <int kThreads>
DEVICE void role_meeting() { asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory"); }

//@ role_barrier
template <int kThreads>
DEVICE void role_barrier() {
  fence_shared();
  role_meeting<kThreads>();
}

//@ Ring
// The barriers of kBuffers buffers: one for each that says it is full, then one for each that says it is empty. A warp
// arrives once. Each side counts its moves over two rounds, which gives its buffer and the phase to wait for.
template <unsigned kBuffers, int kOffset>
struct Ring {
  unsigned filled = 0, read = 0;

  DEVICE static unsigned full(unsigned moves) { return __cvta_generic_to_shared(&shared_tile<u64>(kOffset)) + moves % kBuffers * 8; }
  DEVICE static unsigned empty(unsigned moves) { return full(moves) + kBuffers * 8; }

  DEVICE static void set_up(int writers, int readers) {
    UNROLL for (unsigned n = 0; n < 2 * kBuffers; ++n)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(full(0) + n * 8), "r"(n < kBuffers ? writers : readers) : "memory");
  }

  // In the first round, every buffer counts as emptied already.
  DEVICE void acquire() { await(empty(filled), filled < kBuffers); }
  // The barrier also waits for the copies that this thread has started.
  DEVICE void track_copies() { asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(full(filled)) : "memory"); }
  DEVICE void commit() {
    arrive(full(filled));
    filled = (filled + 1) % (2 * kBuffers);
  }
  DEVICE void wait() { await(full(read), read / kBuffers); }
  DEVICE void release() {
    arrive(empty(read));
    skip();
  }
  DEVICE void skip() { read = (read + 1) % (2 * kBuffers); }

  DEVICE static void await(unsigned barrier, unsigned parity) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
                 ::"r"(barrier), "r"(parity) : "memory");
  }
  DEVICE static void arrive(unsigned barrier) {
    __syncwarp();
    asm volatile("{ .reg .pred first; setp.eq.u32 first, %1, 0; @first mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 ::"r"(barrier), "r"(threadIdx.x % 32) : "memory");
  }
};

//@ buffer_to_fill
template <unsigned kBuffers, int kOffset>
DEVICE unsigned buffer_to_fill(const Ring<kBuffers, kOffset>& ring) { return ring.filled % kBuffers; }

//@ buffer_to_read
template <unsigned kBuffers, int kOffset>
DEVICE unsigned buffer_to_read(const Ring<kBuffers, kOffset>& ring) { return ring.read % kBuffers; }

//@ draw_task
// Only the producer's first thread gets a task.
DEVICE i64 draw_task(int* counter) { return unsigned(threadIdx.x % 128 == 0 ? atomicAdd(counter, 1) : 0); }

//@ BOX

// A box's coordinates are its column, its packed row if it has one, the rows that it leaves out, and its address in chunks.
#define BOX(before, after, barrier) \
  const u64 chunk = u64(offset) * sizeof(typename Matrix::Element) / 16; \
  UNROLL for (unsigned panel = 0; panel < Matrix::kChunks / Matrix::kPanel; ++panel) { \
    const unsigned column = panel * Matrix::kPanel * Matrix::kChunk; \
    asm volatile(before after ";" \
                 ::"r"(tile.address() + (Matrix::chunk_at(0, column) + row * Matrix::kPanel) * 16), "l"(&map), "r"(barrier), "r"(first_column + column), \
                 "r"(0), "r"(int(left_out)), "r"(unsigned(chunk) % (1 << 30)), "r"(unsigned(chunk >> 30)) : "memory"); \
  }
#define PLAIN_BOX "[%1, {%3, %5, %6, %7}]"
#define PACKED_BOX "[%1, {%3, %4, %5, %6, %7}]"

//@ load_box
// Starts copying kRows rows into a tile, from its row `row` on. The ring's barrier counts their bytes.
template <int kRows, bool kPacked, typename Matrix, typename SomeRing>
DEVICE void load_box(Matrix& tile, unsigned row, const TensorMap& map, unsigned first_column, i64 left_out, i64 offset, const SomeRing& ring) {
  const unsigned barrier = ring.full(ring.filled);
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(kRows * Matrix::kChunks * 16) : "memory");
  if constexpr (kPacked) {
    BOX("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], ", PACKED_BOX ", [%2]", barrier)
  } else {
    BOX("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], ", PLAIN_BOX ", [%2]", barrier)
  }
}

//@ store_box
template <bool kPacked, typename Matrix>
DEVICE void store_box(Matrix& tile, unsigned row, const TensorMap& map, unsigned first_column, i64 left_out, i64 offset) {
  if constexpr (kPacked) {
    BOX("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group ", PACKED_BOX ", [%0]", 0)
  } else {
    BOX("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group ", PLAIN_BOX ", [%0]", 0)
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

//@ add_box
// Sums are added along a stream, whose positions are never packed.
template <typename Matrix>
DEVICE void add_box(Matrix& tile, unsigned row, const TensorMap& map, unsigned first_column, i64 left_out, i64 offset, bool adds) {
  if (!adds) return store_box<false>(tile, row, map, first_column, left_out, offset);
  BOX("cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.bulk_group ", PLAIN_BOX ", [%0]", 0)
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

//@ await_bulk_reads
DEVICE void await_bulk_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

//@ await_bulk_writes
DEVICE void await_bulk_writes() { asm volatile("cp.async.bulk.wait_group 0;\nfence.proxy.async.global;" ::: "memory"); }

//@ Turns
// Orders the additions of the tasks that share some sums. Each of a task's two couriers has a word, which says that it has
// added all its steps before that one. A courier adds a step when the words of all lower ranks have passed it.
struct Turns {
  static constexpr int kFinished = 0x7fffffff;
  // The words before `first` are finished, and the others were at least `least` when they were last read.
  int first = 0, least = 0;

  DEVICE static void announce(int* words, int rank, int step) {
    __syncwarp();
    if (threadIdx.x % 32 == 0)
      asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(words + 2 * rank + threadIdx.x / 32 % 2), "r"(step) : "memory");
  }

  DEVICE void take(int* words, int rank, int step) {
    announce(words, rank, step);
    if (least > step) return;
    do {
      int own = kFinished;
      NO_UNROLL for (int n = first + threadIdx.x % 32; n < 2 * rank; n += 64) own = ::min(own, ::min(peek(words, n, rank), peek(words, n + 32, rank)));
      least = __reduce_min_sync(~0u, own);
      if (2 * rank - first > 64 && __all_sync(~0u, peek(words, first + threadIdx.x % 32, rank) == kFinished)) first += 32;
    } while (least <= step);
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
    __syncwarp();
    asm volatile("fence.proxy.async.global;" ::: "memory");
  }

  DEVICE void leave(int* words, int rank) {
    announce(words, rank, kFinished);
    first = least = 0;
  }

  DEVICE static int peek(const int* words, int n, int rank) {
    int word = kFinished;
    if (n < 2 * rank) asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(word) : "l"(words + n) : "memory");
    return word;
  }
};

//@ turn_bytes
// Turns a tile of bytes over, 32 rows by 16 columns at a time. A transposing load hands a lane two columns of the rows 2t
// and 2t + 1 among each 8, so each 16 rows leave in the order of a result's slots. Half the lanes store their odd column
// first, which spares the banks.
template <int kWarps, typename T, int kRows, int kColumns>
DEVICE void turn_bytes(const Tile<T, kRows, kColumns>& from, Tile<T, kColumns, kRows>& to) {
  const unsigned lane = threadIdx.x % 32, first = lane < 16 ? 0x6420 : 0x7531, second = first ^ 0x1111;
  NO_UNROLL for (unsigned row = threadIdx.x / 32 % kWarps * 32; row < kRows; row += kWarps * 32) {
    const unsigned source = from.chunk_at(row + lane, 0);
    const unsigned target = to.address() + to.chunk_at(lane % 8 * 2 + (lane / 4 + lane / 8) % 2, row + lane / 16 * 16) * 16;
    UNROLL for (unsigned column = 0; column < kColumns; column += 16) {
      const unsigned gap = from.chunk_at(0, column), within = gap % from.kPanel;
      unsigned a, b, c, d;
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"(from.address() + (source ^ within) * 16 + (gap - within) * 16) : "memory");
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(target + column * to.kPanel * 16),
                   "r"(__byte_perm(a, b, first)), "r"(__byte_perm(a, b, second)), "r"(__byte_perm(c, d, first)),
                   "r"(__byte_perm(c, d, second)) : "memory");
    }
  }
}

//@ to_byte_fragments
// A word has a row's four slots among 16 columns. The instruction takes them for neighbours, as turn_bytes() has laid
// the other operand out.
template <typename Result, int kStrips, int kSquares>
DEVICE void to_byte_fragments(const Result& x, Fragment<fp8> (&fragments)[kStrips][kSquares]) {
  UNROLL for (int n = 0; n < kStrips * kSquares * 4; ++n) {
    const int strip = n / 4 / kSquares, square = n / 4 % kSquares;
    const real* four = &x[2 * strip + n % 2][8 * square + n % 4 / 2 * 4];
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(fragments[strip][square].words[n % 4]) : "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]));
  }
}

//@ store_squares
// Turns a warpgroup's square over into a tile, from (row, column) on. A warp's 32 stores meet every bank once.
template <int kCount, typename Matrix>
DEVICE void store_squares(const real (&x)[2][kCount], Matrix& tile, unsigned row, unsigned column) {
  const unsigned own_row = row + threadIdx.x % 4 * 2, own_column = column + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
  const unsigned first = tile.address() + Matrix::chunk_at(own_row, own_column) * 16 + own_column % 4 * 4;
  UNROLL for (unsigned n = 0; n < 2 * kCount; ++n) {
    const unsigned side = n / kCount, odd = n % 2, rows = n % kCount / 2 * 8 + odd;
    asm volatile("st.shared.f32 [%0], %1;" ::"r"((first ^ (side * 2 + odd) * 16) + rows * 128), "f"(x[side][n % kCount]) : "memory");
  }
}
