// mma, ldmatrix, stmatrix and movmatrix.

#include "instructions/fragments.h"
#include "machine/access.h"

namespace gpusim {
namespace {

/// D = A B + C.
struct Mma {
  Type type;
  std::vector<Row> d, a, b, c;

  void operator()(Warp& warp, Mask mask) const {
    require_whole_warp(warp, mask);
    ++warp.counts->mma;
    std::array<Fragment, 4> left, right;
    for (size_t i = 0; i < a.size(); ++i) left[i] = warp.registers[a[i]].lanes;
    for (size_t i = 0; i < b.size(); ++i) right[i] = warp.registers[b[i]].lanes;
    Accumulator sums;
    for (int i = 0; i < 4; ++i) sums[i] = warp.get<float>(c[i]);
    multiply_add(type, {left.data(), a.size()}, {right.data(), b.size()}, sums);
    for (int i = 0; i < 4; ++i) warp.set(d[i], mask, sums[i]);
  }
};

Action decode_mma(Decoder& d) {
  d.require({"row", "col"});
  const int steps = 1 + d.require_one({"m16n8k8", "m16n8k16"});
  const Type type = decode_factor_types(d)[0];
  if (type.bits != 16 || d.type() != kF32) d.refuse("its types");
  return Mma{type, d.rows(4, kF32), d.rows(2 * steps, kB32), d.rows(steps, kB32), d.rows(4, kF32)};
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

Action decode_stmatrix(Decoder& d) {
  d.require({"m8n8", "b16"});
  const int count = 1 << d.require_one({"x1", "x2", "x4"});
  const bool transposes = d.accept("trans");
  const Address address = d.address(d.space());
  return [=, sources = d.rows(count, kB32)](Warp& warp, Mask mask) {
    require_whole_warp(warp, mask);
    std::array<Fragment, 4> blocks{};
    for (int i = 0; i < count; ++i) {
      const Fragment& block = warp.registers[sources[i]].lanes;
      blocks[i] = transposes ? transposed(block) : block;
    }
    store_for_warp(warp, {address.space, kAllLanes >> (kLanes - 8 * count), 16, get_addresses(warp, address)},
                   std::bit_cast<Lanes<Chunk>>(blocks));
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
  if (!d.is_one_of({"mma", "ldmatrix", "stmatrix", "movmatrix"})) return {};
  d.require({"sync", "aligned"});
  d.needs_whole_warp();
  return d.opcode() == "mma"        ? decode_mma(d)
         : d.opcode() == "ldmatrix" ? decode_ldmatrix(d)
         : d.opcode() == "stmatrix" ? decode_stmatrix(d)
                                    : decode_movmatrix(d);
}

}  // namespace gpusim
