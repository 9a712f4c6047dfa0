// cp.async. The bytes move at once, but touching them before the wait is a fault.

#include "instructions/elementwise.h"
#include "machine/access.h"

namespace gpusim {
namespace {

void wait(Warp& warp, Mask mask, uint32_t newest) {
  warp.copies.wait(mask, newest, [&](int lane, SharedRange range) {
    warp.block.shared.land(range.address, range.size, warp.thread(lane));
  });
}

Action decode_copy(Decoder& d) {
  const bool skips_l1 = d.require_one({"ca", "cg"});
  d.ignore({"L2::64B", "L2::128B", "L2::256B"});
  if (d.space() != Space::Shared || d.space() != Space::Global) d.refuse("its spaces");
  const Address to = d.address(Space::Shared), from = d.address(Space::Global);
  const int size = d.integer();
  if (size != 16 && (skips_l1 || (size != 4 && size != 8))) d.refuse("its size");
  const Row source_size = d.has_operand() ? d.input(kB32) : d.symbols().literal(size);
  return [=](Warp& warp, Mask mask) {
    Lanes<Chunk> chunks;
    load_prefixes(warp, {Space::Global, mask, size, get_addresses(warp, from)},
                  warp.get<uint32_t>(source_size), chunks);
    const Access target{Space::Shared, mask, size, get_addresses(warp, to)};
    store(warp, target, chunks);
    for_lanes(mask, [&](int lane) {
      const auto address = static_cast<uint32_t>(target.addresses[lane]);
      warp.block.shared.hold_in_flight(address, size);
      warp.copies.issue(lane, {address, size});
    });
  };
}

/// The lanes' copies so far become part of an mbarrier's phase.
Action decode_arrival(Decoder& d) {
  d.require({"arrive", "b64"});
  d.synchronizes(Reach::Block);
  return [is_counted = d.accept("noinc"), address = d.shared_address()](Warp& warp, Mask mask) {
    Lanes<Mbarrier*> barriers{};
    for_lanes(mask, [&](int lane) {
      barriers[lane] = &Mbarrier::at(warp, lane, get_address(warp, address, lane));
    });
    warp.copies.hand_over(mask, [&](int lane, SharedRange range) {
      warp.block.shared.land(range.address, range.size, barriers[lane]->track_copy() | kGenericProxy);
    });
    for_lanes(mask, [&](int lane) {
      if (!is_counted) barriers[lane]->expect_arrival();
      barriers[lane]->arrive(warp, lane, 1);
    });
    warp.outcome = Outcome::Signalled;
  };
}

}  // namespace

Action decode_async_copy(Decoder& d) {
  if (d.opcode() != "cp") return {};
  d.require({"async"});
  if (d.accept("mbarrier")) return decode_arrival(d);
  if (d.accept("commit_group")) return [](Warp& warp, Mask mask) { warp.copies.commit(mask); };
  if (d.accept("wait_group"))
    return [newest = d.integer()](Warp& warp, Mask mask) { wait(warp, mask, newest); };
  if (!d.accept("wait_all")) return decode_copy(d);
  return [](Warp& warp, Mask mask) {
    warp.copies.commit(mask);
    wait(warp, mask, 0);
  };
}

}  // namespace gpusim
