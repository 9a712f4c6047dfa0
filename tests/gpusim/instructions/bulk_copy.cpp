// cp.async.bulk and cp.reduce.async.bulk, of plain bytes and of a tensor's boxes. As with cp.async, the bytes
// move at once, and touching them before the wait is a fault.

#include "instructions/elementwise.h"
#include "machine/access.h"
#include "machine/tensor_map.h"

namespace gpusim {
namespace {

/// 16 bytes of shared memory, of which the first `global.size` are within the tensor's bounds.
struct Piece {
  uint32_t shared;
  GlobalRange global;
};

TensorMap fetch_tensor_map(Warp& warp, int lane, uint64_t address) {
  const Space space = space_of(address);
  if (space != Space::Param && space != Space::Global)
    warp.fail(kLaneBits[lane], "a tensor map must be a __grid_constant__ parameter, or in global memory");
  require_aligned(warp, lane, address, sizeof(TensorMap), TensorMap::kAlignment);
  std::array<Chunk, sizeof(TensorMap) / sizeof(Chunk)> chunks;
  Access access{space, kAllLanes >> (kLanes - chunks.size()), sizeof(Chunk),
                make_lanes([&](int chunk) { return address - window_of(space) + chunk * sizeof(Chunk); })};
  Lanes<Chunk> loaded;
  load(warp, access, loaded);
  std::copy_n(loaded.begin(), chunks.size(), chunks.begin());
  const auto map = std::bit_cast<TensorMap>(chunks);
  if (map.mark != TensorMap::kMark) warp.fail(kLaneBits[lane], "these bytes are not an encoded tensor map");
  return map;
}

struct BulkCopy {
  bool loads = false, adds = false;
  Address shared{}, mbarrier{};
  /// Of the bytes, or of the tensor map.
  Address global{};
  Row size = kNoRow;
  /// Empty unless it copies a box.
  std::vector<Row> corner;

  std::vector<Piece> pieces_of_bytes(Warp& warp, int lane) const {
    const auto bytes = warp.get<uint32_t>(size, lane);
    if (bytes % 16 != 0) warp.fail(kLaneBits[lane], "a bulk copy's size must be a multiple of 16 bytes");
    const uint32_t first = locate_shared(warp, lane, get_address(warp, shared, lane), bytes, 16);
    const uint64_t source = get_address(warp, global, lane);
    require_aligned(warp, lane, source, bytes, 16);
    std::vector<Piece> pieces;
    for (uint32_t offset = 0; offset < bytes; offset += 16)
      pieces.push_back({first + offset, {source + offset, 16}});
    return pieces;
  }

  std::vector<Piece> pieces_of_box(Warp& warp, int lane) const {
    const TensorMap map = fetch_tensor_map(warp, lane, get_address(warp, global, lane));
    const auto require = [&](bool holds, const char* complaint) {
      if (!holds) warp.fail(kLaneBits[lane], complaint);
    };
    require(map.rank == corner.size(), "this copy and its tensor map differ in rank");
    require(!adds || map.is_f32, "only sums of f32 are modelled");
    std::array<int64_t, TensorMap::kMaxRank> start{};
    uint32_t rows = 1;
    for (int axis = 0; axis < map.rank; ++axis) {
      start[axis] = warp.get<int32_t>(corner[axis], lane);
      require(loads || start[axis] >= 0, "a box that is stored cannot start before its tensor");
      if (axis > 0) rows *= map.box[axis];
    }
    const int64_t element = map.strides[0], row_bytes = map.box[0] * element, left = start[0] * element,
                  width = map.extents[0] * element;
    require(left % 16 == 0, "a box must start at a multiple of 16 bytes within its row");
    const uint32_t first = locate_shared(warp, lane, get_address(warp, shared, lane), rows * row_bytes, 128);

    std::vector<Piece> pieces;
    for (uint32_t row = 0; row < rows; ++row) {
      uint64_t address = map.address;
      bool is_inside = true;
      for (uint32_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
        const uint64_t index = start[axis] + rest % map.box[axis];
        is_inside &= index < map.extents[axis];
        address += index * map.strides[axis];
      }
      for (int64_t column = left; column < left + row_bytes; column += 16) {
        const int inside = is_inside && column >= 0 ? std::clamp<int64_t>(width - column, 0, 16) : 0;
        pieces.push_back(
            {swizzled(first + 16 * pieces.size(), map.swizzle_bytes), {address + column, inside}});
      }
    }
    return pieces;
  }

  void load_pieces(Warp& warp, int lane, const std::vector<Piece>& pieces) const {
    Mbarrier& barrier = Mbarrier::at(warp, lane, get_address(warp, mbarrier, lane));
    const uint32_t writer = barrier.track_copy();
    for (const Piece& piece : pieces) {
      const uint32_t at = locate_shared(warp, lane, piece.shared, 16, 16);
      warp.block.shared.write<16>(at, warp.thread(lane), load_in_bulk(warp, lane, piece.global).data());
      warp.block.shared.land(at, 16, writer);
    }
    barrier.expect_bytes(warp, -16 * std::ssize(pieces));
  }

  void store_pieces(Warp& warp, int lane, const std::vector<Piece>& pieces) const {
    std::vector<uint32_t> sources;
    std::vector<GlobalRange> targets;
    for (const Piece& piece : pieces) {
      if (piece.global.size == 0) continue;
      const Chunk chunk = borrow(warp, piece.shared, warp.thread(lane), SharedMemory::BulkStore);
      store_in_bulk(warp, lane, piece.global, chunk, adds);
      sources.push_back(piece.shared);
      targets.push_back(piece.global);
    }
    warp.bulk_reads.issue(lane, std::move(sources));
    warp.bulk_writes.issue(lane, std::move(targets));
  }

  void operator()(Warp& warp, Mask mask) const {
    for_lanes(mask, [&](int lane) {
      const std::vector<Piece> pieces =
          corner.empty() ? pieces_of_bytes(warp, lane) : pieces_of_box(warp, lane);
      loads ? load_pieces(warp, lane, pieces) : store_pieces(warp, lane, pieces);
      uint64_t bytes = 0;
      for (const Piece& piece : pieces) bytes += piece.global.size;
      (loads ? warp.counts->sectors_read : warp.counts->sectors_written) += (bytes + 31) / 32;
      ++(loads ? warp.counts->bulk_loads : warp.counts->bulk_stores);
    });
    warp.outcome = Outcome::Signalled;
  }
};

void decode_global_side(Decoder& d, BulkCopy& copy) {
  if (d.accept("tensor")) {
    d.accept("tile");
    const size_t rank = 1 + d.require_one({"1d", "2d", "3d", "4d", "5d"});
    for (const Operand& index : d.peek().items) copy.corner.push_back(d.row(index, kB32));
    if (copy.corner.size() != rank) d.refuse("the wrong number of coordinates");
  }
  copy.global = d.address(Space::Global);
}

void skip_cache_hint(Decoder& d) {
  if (d.accept("L2::cache_hint")) d.input({Type::Bits, 64});
}

Action decode_bulk_transfer(Decoder& d) {
  BulkCopy copy{.adds = d.accept("reduce")};
  const Space to = d.space(), from = d.space();
  copy.loads = to == Space::Shared && from == Space::Global && !copy.adds;
  if (!copy.loads && (to != Space::Global || from != Space::Shared)) d.refuse("its spaces");
  d.require({copy.loads ? "mbarrier::complete_tx::bytes" : "bulk_group"});
  if (copy.loads) copy.shared = d.address(Space::Shared);
  decode_global_side(d, copy);
  if (!copy.loads) copy.shared = d.address(Space::Shared);
  if (copy.corner.empty()) copy.size = d.input(kB32);
  if (copy.loads) copy.mbarrier = d.address(Space::Shared);
  if (copy.adds) d.require({"add"});
  if (copy.adds && copy.corner.empty()) d.require({"f32"});
  skip_cache_hint(d);
  d.synchronizes(Reach::Block);
  return copy;
}

Action decode_bulk_prefetch(Decoder& d) {
  d.require({"L2", "global"});
  BulkCopy copy;
  decode_global_side(d, copy);
  if (copy.corner.empty()) d.input(kB32);
  skip_cache_hint(d);
  return do_nothing;
}

Action decode_bulk_wait(Decoder& d) {
  return [only_reads = d.accept("read"), newest = d.integer()](Warp& warp, Mask mask) {
    warp.bulk_reads.wait(mask, newest, [&](int lane, const std::vector<uint32_t>& sources) {
      for (const uint32_t source : sources)
        warp.block.shared.give_back(source, warp.thread(lane), SharedMemory::BulkStore);
    });
    if (only_reads) return;
    warp.bulk_writes.wait(mask, newest, [&](int lane, const std::vector<GlobalRange>& targets) {
      for (const GlobalRange& target : targets)
        warp.block.races.land(warp.accessor(lane), target.address, target.size);
    });
  };
}

}  // namespace

Action decode_bulk_copy(Decoder& d) {
  if (d.opcode() != "cp" || !d.accept("bulk")) return {};
  d.require({"async"});
  if (d.accept("wait_group")) return decode_bulk_wait(d);
  if (d.accept("prefetch")) return decode_bulk_prefetch(d);
  if (!d.accept("commit_group")) return decode_bulk_transfer(d);
  return [](Warp& warp, Mask mask) {
    warp.bulk_reads.commit(mask);
    warp.bulk_writes.commit(mask);
  };
}

}  // namespace gpusim
