// mma, ldmatrix and movmatrix.
//
// Their 16-bit operands are made of 8 x 8 blocks, one to a register: lane 4r + c holds columns 2c and 2c + 1
// of row r. So a register, read lane by lane, is its block in row-major order.

#include "instructions/reals.h"
#include "machine/access.h"

namespace gpusim {
namespace {

template <class T>
using Square = std::array<std::array<T, 8>, 8>;

void require_whole_warp(const Warp& warp, Mask mask) {
  if (mask != kAllLanes) warp.fail(~mask, "divergent warp operation: this lane takes no part");
}

Lanes<uint32_t> transposed(const Lanes<uint32_t>& block) {
  const auto in = std::bit_cast<Square<uint16_t>>(block);
  Square<uint16_t> out;
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) out[row][column] = in[column][row];
  }
  return std::bit_cast<Lanes<uint32_t>>(out);
}

template <const Minifloat& Format>
Square<float> widen(const Lanes<uint32_t>& block) {
  const auto bits = std::bit_cast<std::array<uint16_t, 64>>(block);
  std::array<float, 64> values;
  for (int i = 0; i < 64; ++i) values[i] = Format.decode(bits[i]);
  return std::bit_cast<Square<float>>(values);
}

/// D = A B + C, of 16 x 8. A's blocks go down and then across, and B's are stored transposed. C and D have
/// two registers for each half of their rows: one for the even columns and one for the odd.
struct Mma {
  std::vector<Row> d, a, b, c;

  template <const Minifloat& Format>
  void run(Warp& warp, Mask mask) const {
    require_whole_warp(warp, mask);
    ++warp.counts->mma;
    using Vector = float __attribute__((vector_size(32)));
    std::array<std::array<Vector, 8>, 2> sums{};
    for (size_t step = 0; step < b.size(); ++step) {
      const auto right =
          std::bit_cast<std::array<Vector, 8>>(widen<Format>(transposed(warp.registers[b[step]].lanes)));
      for (int half = 0; half < 2; ++half) {
        const Square<float> left = widen<Format>(warp.registers[a[2 * step + half]].lanes);
        for (int k = 0; k < 8; ++k) {
          for (int row = 0; row < 8; ++row) sums[half][row] += left[row][k] * right[k];
        }
      }
    }
    std::array<Lanes<float>, 4> results;
    for (int half = 0; half < 2; ++half) {
      const auto products = std::bit_cast<std::array<float, 64>>(sums[half]);
      for (int lane = 0; lane < kLanes; ++lane) {
        results[2 * half][lane] = warp.get<float>(c[2 * half], lane) + products[2 * lane];
        results[2 * half + 1][lane] = warp.get<float>(c[2 * half + 1], lane) + products[2 * lane + 1];
      }
    }
    for (int i = 0; i < 4; ++i) {
      finish_floats(results[i], false, false);
      warp.set(d[i], mask, results[i]);
    }
  }
};

Action decode_mma(Decoder& d) {
  d.require({"row", "col"});
  const int steps = 1 + d.require_one({"m16n8k8", "m16n8k16"});
  const Type result = d.type(), left = d.type(), right = d.type(), addend = d.type();
  if (result != kF32 || addend != kF32 || left != right || !left.is_real() || left.bytes() != 2)
    d.refuse("its types");
  const Mma mma{d.rows(4, kF32), d.rows(2 * steps, kB32), d.rows(steps, kB32), d.rows(4, kF32)};
  if (left.kind == Type::BFloat) return [mma](Warp& warp, Mask mask) { mma.run<kBFloat>(warp, mask); };
  return [mma](Warp& warp, Mask mask) { mma.run<kHalf>(warp, mask); };
}

/// Lanes 8i to 8i + 7 give the addresses of the rows of block i.
Action decode_ldmatrix(Decoder& d) {
  d.require({"m8n8", "b16"});
  const int count = 1 << d.require_one({"x1", "x2", "x4"});
  const bool transposes = d.accept("trans");
  const std::vector<Row> results = d.rows(count, kB32);
  const Address address = d.address(d.space());
  return [=](Warp& warp, Mask mask) {
    require_whole_warp(warp, mask);
    Lanes<Chunk> rows;
    load_for_warp(warp, {address.space, kAllLanes >> (kLanes - 8 * count), 16, get_addresses(warp, address)},
                  rows);
    for (int i = 0; i < count; ++i) {
      Lanes<uint32_t> block;
      std::memcpy(block.data(), &rows[8 * i], sizeof(block));
      warp.set(results[i], mask, transposes ? transposed(block) : block);
    }
  };
}

Action decode_movmatrix(Decoder& d) {
  d.require({"m8n8", "trans", "b16"});
  const Row result = d.output(kB32), source = d.input(kB32);
  return [=](Warp& warp, Mask mask) {
    require_whole_warp(warp, mask);
    warp.set(result, mask, transposed(warp.registers[source].lanes));
  };
}

}  // namespace

Action decode_tensor_core(Decoder& d) {
  if (!d.is_one_of({"mma", "ldmatrix", "movmatrix"})) return {};
  d.require({"sync", "aligned"});
  d.needs_whole_warp();
  return d.opcode() == "mma"        ? decode_mma(d)
         : d.opcode() == "ldmatrix" ? decode_ldmatrix(d)
                                    : decode_movmatrix(d);
}

}  // namespace gpusim
