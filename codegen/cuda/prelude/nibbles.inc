// Right operands of 4-bit integers, in blocks of 32 that share a scale.
//
// The integers become 16-bit floats in registers, two at a time and exactly. A scale multiplies a block's part of the
// result if the block runs along the sum, as a key's does, and otherwise the left operand.

//@ widen_nibbles
// The bits that `mask` keeps, as the mantissas of two floats. `bias` gives them the exponent at which a nibble's last bit
// is worth 1, and flips its sign bit, so each is `bias` more than its nibble.
template <unsigned kMask, unsigned kBias>
DEVICE unsigned biased_pair(unsigned x) {
  unsigned pair;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(pair) : "r"(x), "n"(kMask), "n"(kBias));
  return pair;
}
// Pair n has the nibbles n and n + 4 of a word.
DEVICE void widen_nibbles(f16, unsigned x, unsigned (&pairs)[4]) {
  UNROLL for (int n = 0; n < 4; n += 2) {
    asm("sub.f16x2 %0, %1, %2;" : "=r"(pairs[n]) : "r"(biased_pair<0x000f000f, 0x64086408>(x >> 4 * n)), "r"(0x64086408));
    asm("sub.f16x2 %0, %1, %2;" : "=r"(pairs[n + 1]) : "r"(biased_pair<0x00f000f0, 0x54805480>(x >> 4 * n)), "r"(0x54805480));
  }
}
DEVICE void widen_nibbles(bf16, unsigned x, unsigned (&pairs)[4]) {
  UNROLL for (int n = 0; n < 4; ++n) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pairs[n])
        : "r"(biased_pair<0x000f000f, 0x43084308>(x >> 4 * n)), "r"(0x3f803f80), "r"(0xc308c308));
  }
}

//@ BlockScales
// A few neighbouring blocks' scales, for the four positions that a lane has of a square of 16.
template <int kBlocks>
struct BlockScales {
  static constexpr int kCount = kBlocks % 4 == 0 ? 4 : kBlocks % 2 == 0 ? 2 : 1;

  // The square starts `rows` past the warp's first row. A tile repeats its permutation every 8 rows.
  template <typename Matrix>
  DEVICE BlockScales(Matrix& tile, unsigned warp_row, unsigned rows, unsigned block) {
    UNROLL for (int n = 0; n < 4; ++n) {
      const real* first = &tile(warp_row + threadIdx.x % 4 * 2 + n % 2, block);
      of[n] = *(const Run<real, kCount>*)(first + (rows + n / 2 * 8) * Matrix::kPanel * Matrix::kChunk);
    }
  }

  Run<real, kCount> of[4];
};

//@ dot_along_nibbles
// One strip of a result, whose sum runs along the blocks. A lane has 8 neighbouring nibbles of each, and reads the left
// operand in their order.
template <typename T, int kBlocks, int kColumns, typename Left, typename Bytes, typename Scales>
DEVICE void dot_along_nibbles(real (*result)[kColumns], Left& left, const Bytes& bytes, Scales& scales, int warp_row, int warp_column) {
  constexpr int kGroup = BlockScales<kBlocks>::kCount;
  unrolled<kBlocks / kGroup>([&](auto group) {
    constexpr int kFirst = kGroup * decltype(group)::value;
    Fragment<T> halves[kGroup][2];
    UNROLL for (int n = 0; n < 2 * kGroup; ++n) {
      const uint4 own = *(const uint4*)&left(warp_row + threadIdx.x % 32 / 4 + n % 2 * 8, 32 * (kFirst + n / 2) + threadIdx.x % 4 * 8);
      halves[n / 2][0].words[n % 2] = __byte_perm(own.x, own.z, 0x5410);
      halves[n / 2][0].words[n % 2 + 2] = __byte_perm(own.x, own.z, 0x7632);
      halves[n / 2][1].words[n % 2] = __byte_perm(own.y, own.w, 0x5410);
      halves[n / 2][1].words[n % 2 + 2] = __byte_perm(own.y, own.w, 0x7632);
    }
    unrolled<kColumns / 4>([&](auto square) {
      constexpr int c = decltype(square)::value;
      const BlockScales<kBlocks> factors(scales, warp_column, 16 * c, kFirst);
      unrolled<kGroup>([&](auto block) {
        constexpr int b = decltype(block)::value;
        unsigned words[2], upper[4], lower[4];
        load_bytes<false, 16 * c, 16 * (kFirst + b)>(bytes, warp_column, 0, words);
        widen_nibbles(T(), words[0], upper);
        widen_nibbles(T(), words[1], lower);
        real part[2][4];
        mma<false>(part[0], part[1], halves[b][0], Fragment<T>{{upper[0], upper[1], lower[0], lower[1]}});
        mma<true>(part[0], part[1], halves[b][1], Fragment<T>{{upper[2], upper[3], lower[2], lower[3]}});
        UNROLL for (int n = 0; n < 8; ++n) {
          real& sum = result[n / 4][4 * c + n % 4];
          const real factor = factors.of[n % 4].at[b];
          sum = kFirst + b == 0 ? part[n / 4][n % 4] * factor : fma(part[n / 4][n % 4], factor, sum);
        }
      });
    });
  });
}

//@ square_of
// A lane's elements of one square of a tile of reals, from its registers or from shared memory.
template <int kRows, int kColumns>
DEVICE void square_of(const real (&tile)[kRows][kColumns], int strip, unsigned, int square, real (&to)[2][4]) {
  UNROLL for (int n = 0; n < 8; ++n) to[n / 4][n % 4] = tile[2 * strip + n / 4][4 * square + n % 4];
}
template <int kRows, int kColumns>
DEVICE void square_of(Tile<real, kRows, kColumns>& tile, int, unsigned warp_row, int square, real (&to)[2][4]) {
  UNROLL for (int n = 0; n < 4; ++n) {
    const float2 pair = *(const float2*)&tile(warp_row + threadIdx.x % 32 / 4 + n / 2 * 8, 16 * square + n % 2 * 8 + threadIdx.x % 4 * 2);
    to[n / 2][n % 2 * 2] = pair.x;
    to[n / 2][n % 2 * 2 + 1] = pair.y;
  }
}

//@ dot_across_nibbles
// Adds to one strip of a result whose columns run along the blocks. Of each block, lane t of four is left with the columns
// 8t, 8t + 4, 8t + 1, 8t + 5 and so on.
template <typename T, int kDepth, int kColumns, typename Left, typename Bytes, typename Scales>
DEVICE void dot_across_nibbles(real (*result)[kColumns], Left& left, const Bytes& bytes, Scales& scales, int strip, int warp_row, int warp_column) {
  constexpr int kBlocks = kColumns / 8, kGroup = BlockScales<kBlocks>::kCount;
  unrolled<kDepth / 16>([&](auto square) {
    constexpr int k = decltype(square)::value;
    real weights[2][4];
    square_of(left, strip, warp_row, k, weights);
    unrolled<kBlocks / kGroup>([&](auto group) {
      constexpr int kFirst = kGroup * decltype(group)::value;
      const BlockScales<kBlocks> factors(scales, 0, 16 * k, warp_column / 32 + kFirst);
      unrolled<kGroup>([&](auto block) {
        constexpr int b = decltype(block)::value;
        Fragment<T> scaled;
        UNROLL for (int n = 0; n < 4; ++n) {
          const int at = n / 2 * 2;
          scaled.words[n] = pack((T*)nullptr, weights[n % 2][at] * factors.of[at].at[b], weights[n % 2][at + 1] * factors.of[at + 1].at[b]);
        }
        unsigned words[2], upper[4], lower[4];
        load_bytes<true, 16 * k, 16 * (kFirst + b)>(bytes, 0, warp_column / 2, words);
        widen_nibbles(T(), words[0], upper);
        widen_nibbles(T(), words[1], lower);
        UNROLL for (int n = 0; n < 4; n += 2) {
          const int slot = 8 * (kFirst + b) + 2 * n;
          mma<true>(&result[0][slot], &result[1][slot], scaled, Fragment<T>{{upper[n], lower[n], upper[n + 1], lower[n + 1]}});
        }
      });
    });
  });
}

//@ nibble_dot
// One warp's part of a dot kDepth long, in the type T. Its strips lie kRowPitch apart, and its columns side by side.
template <typename T, bool kTransposed, int kDepth, int kRowPitch, int kRows, int kColumns, typename Left, typename Bytes, typename Scales>
DEVICE void nibble_dot(real (&result)[kRows][kColumns], Left& left, const Bytes& bytes, Scales& scales, int warp_row, int warp_column) {
  UNROLL for (int r = 0; r < kRows / 2; ++r) {
    if constexpr (kTransposed) {
      dot_across_nibbles<T, kDepth>(result + 2 * r, left, bytes, scales, r, warp_row + r * kRowPitch, warp_column);
    } else {
      dot_along_nibbles<T, kDepth / 32>(result + 2 * r, left, bytes, scales, warp_row + r * kRowPitch, warp_column);
    }
  }
}

//@ order_eights
// Lane t of four holds the columns from 8t of each 32, and is to hold the pair at 2t of each 8. So the four lanes turn
// over a square of pairs, in two rounds of swaps.
template <int kRows, int kColumns>
DEVICE void order_eights(const real (&from)[kRows][kColumns], real (&to)[kRows][kColumns]) {
  UNROLL for (int n = 0; n < kRows * kColumns / 4; ++n) {
    const int row = n * 4 / kColumns, first = n * 4 % kColumns / 8 * 8, odd = n % 2;
    real pairs[4];
    UNROLL for (int p = 0; p < 4; ++p) pairs[p] = from[row][first + (2 * p + odd) % 4 * 2 + p / 2];
    UNROLL for (int swap = 0; swap < 4; ++swap) {
      const int bit = 1 + swap / 2, low = swap < 2 ? 2 * swap : swap - 2;
      const bool is_upper = (threadIdx.x & bit) != 0;
      const real other = exchange(is_upper ? pairs[low] : pairs[low + bit], bit);
      pairs[low] = is_upper ? other : pairs[low];
      pairs[low + bit] = is_upper ? pairs[low + bit] : other;
    }
    UNROLL for (int p = 0; p < 4; ++p) to[row][first + 2 * p + odd] = pairs[p];
  }
}
