// wgmma and setmaxnreg. Each warp computes its own 16 of the 64 rows, at once, and WarpgroupPart holds it to
// the waits.

#include "instructions/fragments.h"
#include "machine/access.h"
#include "machine/tensor_map.h"

namespace gpusim {
namespace {

/// A matrix in shared memory, as a descriptor gives it. Its outer axis is A's rows or B's columns.
///
/// Memory is a series of lines of 32, 64 or 128 bytes, in groups of 8. A line runs along K, or along the
/// outer axis if the matrix is transposed.
class SharedMatrix {
 public:
  SharedMatrix(Warp& warp, uint64_t descriptor, bool is_transposed, std::vector<uint32_t>& borrowed)
      : warp_(warp),
        borrowed_(borrowed),
        is_transposed_(is_transposed),
        start_(bytes_in(descriptor)),
        leading_(bytes_in(descriptor >> 16)),
        stride_(bytes_in(descriptor >> 32)),
        line_chunks_(16 >> (descriptor >> 62)) {
    if (descriptor >> 62 == 0 || (descriptor >> 49 & 7) != 0)
      warp.fail(kAllLanes, "a descriptor with no swizzle, or with a base offset, is not modelled");
  }

  /// The 8 x 8 block at these multiples of 8, with a row for each place on the outer axis.
  Fragment block(uint32_t outer, uint32_t k) const {
    const uint32_t first =
        is_transposed_ ? start_ + k * stride_ + outer / line_chunks_ * leading_ + outer % line_chunks_ * 16
                       : start_ + outer * stride_ + k * 16;
    std::array<Chunk, 8> lines;
    for (uint32_t line = 0; line < 8; ++line) {
      const uint32_t address = swizzled(first + line * line_chunks_ * 16, line_chunks_ * 16);
      lines[line] = borrow(warp_, address, whole_warp(warp_.index), SharedMemory::Wgmma);
      borrowed_.push_back(address);
    }
    const auto stored = std::bit_cast<Fragment>(lines);
    return is_transposed_ ? transposed(stored) : stored;
  }

 private:
  static uint32_t bytes_in(uint64_t field) { return (field & 0x3fff) * 16; }

  Warp& warp_;
  std::vector<uint32_t>& borrowed_;
  bool is_transposed_;
  uint32_t start_, leading_, stride_, line_chunks_;
};

struct Wgmma {
  struct Factor {
    Row descriptor = kNoRow;
    bool is_transposed = false;
  };

  std::array<Type, 2> types;
  std::vector<Row> d;
  /// Empty if A has a descriptor.
  std::vector<Row> a_registers;
  Factor a, b;
  Row adds = kNoRow;

  void operator()(Warp& warp, Mask) const {
    WarpgroupPart::Product product{d, a_registers};
    product.chunks.reserve(4 * d.size() + kLanes);
    const std::array<Fragment, 4> left = fetch_left(warp, product.chunks);
    const SharedMatrix right(warp, descriptor_of(warp, b, 1), b.is_transposed, product.chunks);
    const bool is_fp8 = types[0].bits == 8;
    std::array<Fragment, 8> wide_left;
    for (int i = 0; is_fp8 && i < 4; ++i) {
      const auto [even, odd] = split_fp8(types[0], left[i]);
      wide_left[i / 2 * 4 + i % 2] = even;
      wide_left[i / 2 * 4 + i % 2 + 2] = odd;
    }
    const Mask adding = warp.where(adds);
    for (size_t column = 0; column < d.size() / 4; ++column) {
      Accumulator sums;
      for (int i = 0; i < 4; ++i) {
        const Lanes<float> old = warp.get<float>(d[4 * column + i]);
        sums[i] = make_lanes([&](int lane) { return adding & kLaneBits[lane] ? old[lane] : 0.0F; });
      }
      const std::array blocks{right.block(column, 0), right.block(column, 1)};
      if (is_fp8) {
        const std::array wide_right{split_fp8(types[1], blocks[0]), split_fp8(types[1], blocks[1])};
        multiply_add({Type::BFloat, 16}, wide_left, std::bit_cast<std::array<Fragment, 4>>(wide_right), sums);
      } else {
        multiply_add(types[0], left, blocks, sums);
      }
      for (int i = 0; i < 4; ++i) warp.set(d[4 * column + i], kAllLanes, sums[i]);
    }
    warp.counts->mma += d.size() / (is_fp8 ? 2 : 4);
    if (is_fp8) warp.counts->fp8_mma += d.size() / 2;
    warp.warpgroup.issue(warp, std::move(product));
  }

  std::array<Fragment, 4> fetch_left(Warp& warp, std::vector<uint32_t>& borrowed) const {
    std::array<Fragment, 4> blocks;
    if (a_registers.empty()) {
      const SharedMatrix left(warp, descriptor_of(warp, a, 0), a.is_transposed, borrowed);
      for (int i = 0; i < 4; ++i) blocks[i] = left.block(warp.index % kWarpgroupWarps * 2 + i % 2, i / 2);
    } else {
      for (int i = 0; i < 4; ++i) blocks[i] = warp.registers[a_registers[i]].lanes;
    }
    return blocks;
  }

  /// Notes it too, since the other warps must have the same.
  static uint64_t descriptor_of(Warp& warp, const Factor& factor, int index) {
    const Lanes<uint64_t> values = warp.get<uint64_t>(factor.descriptor);
    if (std::ranges::count(values, values[0]) != kLanes)
      warp.fail(kAllLanes, "divergent warpgroup: the lanes of this warp have different descriptors");
    return warp.warpgroup.steps.back().descriptors[index] = values[0];
  }
};

int decode_columns(Decoder& d, int depth) {
  for (int columns = 8; columns <= 256; columns += 8) {
    if (d.accept("m64n" + std::to_string(columns) + "k" + std::to_string(depth))) return columns;
  }
  d.refuse("its shape");
}

Action decode_product(Decoder& d) {
  constexpr Type kDescriptor{Type::Bits, 64};
  const std::array<Type, 2> types = decode_factor_types(d);
  Wgmma wgmma{types, d.rows(decode_columns(d, 256 / types[0].bits) / 2, kF32)};
  if (d.peek().kind == Operand::List) {
    wgmma.a_registers = d.rows(4, kB32);
  } else {
    wgmma.a.descriptor = d.input(kDescriptor);
  }
  wgmma.b.descriptor = d.input(kDescriptor);
  wgmma.adds = d.input(kPredicate);
  for (int factor = 0; factor < 2; ++factor) {
    if (d.integer() != 1) d.refuse("a negated factor");
  }
  if (types[0].bits == 16) {
    if (wgmma.a_registers.empty()) wgmma.a.is_transposed = d.integer() != 0;
    wgmma.b.is_transposed = d.integer() != 0;
  }
  // Its own registers follow other rules than an ordinary instruction's.
  d.instruction().registers.clear();
  return wgmma;
}

Action decode_step(Decoder& d) {
  if (d.accept("fence")) return [](Warp& warp, Mask) { warp.warpgroup.fence(); };
  if (d.accept("commit_group")) return [](Warp& warp, Mask) { warp.warpgroup.commit(); };
  if (d.accept("wait_group"))
    return [newest = d.integer()](Warp& warp, Mask) { warp.warpgroup.wait(warp, newest); };
  d.require({"mma_async"});
  return decode_product(d);
}

/// A warp that asks for more registers waits until others have given up enough.
Action decode_setmaxnreg(Decoder& d) {
  d.require({"u32"});
  d.require_one({"inc", "dec"});
  const int budget = d.integer();
  if (budget < 24 || budget > 256 || budget % 8 != 0) d.refuse("that number of registers");
  d.synchronizes(Reach::Block);
  return [=](Warp& warp, Mask) {
    const int spare = warp.block.spare_registers + warp.register_budget - budget;
    warp.outcome = spare < 0 ? Outcome::Blocked : Outcome::Signalled;
    if (spare < 0) return warp.warpgroup.steps.pop_back();
    warp.block.spare_registers = spare;
    warp.register_budget = budget;
  };
}

}  // namespace

Action decode_warpgroup(Decoder& d) {
  if (!d.is_one_of({"wgmma", "setmaxnreg"})) return {};
  d.require({"sync", "aligned"});
  d.needs_whole_warp();
  return [step = d.opcode() == "wgmma" ? decode_step(d) : decode_setmaxnreg(d)](Warp& warp, Mask mask) {
    require_whole_warp(warp, mask);
    warp.warpgroup.steps.push_back({warp.instruction});
    step(warp, mask);
  };
}

}  // namespace gpusim
