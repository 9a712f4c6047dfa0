// Barriers, and exchanges between the lanes of a warp.

#include "instructions/elementwise.h"

namespace gpusim {
namespace {

Row decode_members(Decoder& d) { return d.instruction().members = d.input(kB32); }

Lanes<Mask> get_members(const Warp& warp, Row row, Mask mask) {
  const Lanes<Mask> members = warp.get<Mask>(row);
  Mask inside = 0;
  for (int lane = 0; lane < kLanes; ++lane) inside |= members[lane] & kLaneBits[lane];
  if (mask & ~inside) warp.fail(mask & ~inside, "this lane is not in its own member mask");
  return members;
}

Action shuffle(Decoder& d) {
  enum Mode : uint8_t { Up, Down, Butterfly, Index };
  d.require({"sync", "b32"});
  const int mode = d.require_one({"up", "down", "bfly", "idx"});
  const std::vector<Operand> results = d.list();
  const Row result = d.destination(results[0], kB32).row;
  const Row in_range = results.size() > 1 ? d.destination(results[1], kPredicate).row : d.symbols().sink();
  const Row value = d.input(kB32), distance = d.input(kB32), segments = d.input(kB32),
            members = decode_members(d);
  return [=](Warp& warp, Mask mask) {
    const Lanes<Mask> allowed = get_members(warp, members, mask);
    Lanes<uint32_t> found;
    const Lanes<int> sources = make_lanes([&](int lane) {
      const int b = warp.get<int>(distance, lane) & 31, c = warp.get<int>(segments, lane);
      const int fixed = c >> 8 & 31, first = lane & fixed, bound = first | (c & 31 & ~fixed);
      const int source = mode == Up          ? lane - b
                         : mode == Down      ? lane + b
                         : mode == Butterfly ? lane ^ b
                                             : first | (b & ~fixed);
      found[lane] = (mode == Up ? source >= bound : source <= bound) ? ~0U : 0;
      return found[lane] ? source : lane;
    });
    Mask strays = 0;
    for (int lane = 0; lane < kLanes; ++lane)
      strays |= (~(mask & allowed[lane]) >> sources[lane] & 1) << lane;
    if (mask & strays) warp.fail(mask & strays, "this lane shuffles from one that takes no part");
    warp.set(result, mask, make_lanes([&](int lane) { return warp.get<uint32_t>(value, sources[lane]); }));
    warp.set(in_range, mask, found);
  };
}

Action vote(Decoder& d) {
  d.require({"sync"});
  enum Mode : uint8_t { All, Any, Ballot, Uniform };
  const int mode = d.require_one({"all", "any", "ballot", "uni"});
  const Row result = d.output(d.type()), predicate = d.input(kPredicate), members = decode_members(d);
  return [=](Warp& warp, Mask mask) {
    const Lanes<Mask> allowed = get_members(warp, members, mask);
    const Mask all_ayes = warp.where(predicate);
    warp.set(result, mask, make_lanes([&](int lane) {
               const Mask voters = allowed[lane] & mask, ayes = all_ayes & voters;
               if (mode == Ballot) return ayes;
               return (mode == Any ? ayes != 0 : ayes == voters || (mode == Uniform && ayes == 0)) ? ~0U : 0;
             }));
  };
}

template <class T>
Action reduce(Decoder& d) {
  d.require({"sync"});
  const int operation = d.require_one({"add", "min", "max", "and", "or", "xor"});
  const Row result = d.output(kB32), value = d.input(kB32), members = decode_members(d);
  return [=](Warp& warp, Mask mask) {
    const Lanes<Mask> allowed = get_members(warp, members, mask);
    warp.set(result, mask, make_lanes([&](int lane) {
               T a = warp.get<T>(value, lane);
               for_lanes(allowed[lane] & mask & ~kLaneBits[lane], [&](int other) {
                 const T b = warp.get<T>(value, other), sum = static_cast<uint32_t>(a) + b;
                 a = std::array<T, 6>{sum, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b}[operation];
               });
               return a;
             }));
  };
}

Action warp_barrier(Decoder& d) {
  d.require({"sync"});
  return [members = decode_members(d)](Warp& warp, Mask mask) {
    get_members(warp, members, mask);
    warp.block.shared.sync_warp(warp.index);
  };
}

/// Only barriers of the whole block are modelled, so the barrier's number does not matter.
Action block_barrier(Decoder& d) {
  d.ignore({"cta", "aligned"});
  d.needs_whole_warp();
  d.instruction().flow = Instruction::Flow::Barrier;
  if (d.accept("sync")) {
    d.integer();
    return do_nothing;
  }
  enum Mode : uint8_t { Count, All, Any };
  d.require({"red"});
  const int mode = d.require_one({"popc", "and", "or"});
  d.instruction().on_release = [mode, result = d.output(d.type())](Warp& warp, Mask mask) {
    const int votes = warp.block.votes;
    const int value = mode == Count ? votes : -(mode == All ? votes == warp.block.threads : votes != 0);
    warp.set(result, mask, make_lanes([&](int) { return value; }));
  };
  d.integer();
  return [predicate = d.input(kPredicate)](Warp& warp, Mask mask) {
    warp.block.votes += std::popcount(warp.where(predicate) & mask);
  };
}

Action proxy_fence(Decoder& d) {
  d.require({"async"});
  d.accept("shared::cta");
  return [](Warp& warp, Mask mask) { warp.block.shared.fence_proxy(warp.index, mask); };
}

}  // namespace

Action decode_sync(Decoder& d) {
  if (d.opcode() == "shfl") return shuffle(d);
  if (d.opcode() == "vote") return vote(d);
  if (d.opcode() == "redux") return d.type().kind == Type::Signed ? reduce<int32_t>(d) : reduce<uint32_t>(d);
  if (d.is_one_of({"bar", "barrier"})) return d.accept("warp") ? warp_barrier(d) : block_barrier(d);
  if (d.opcode() == "trap") return [](Warp& warp, Mask mask) { warp.fail(mask, "trap"); };
  if (d.opcode() == "activemask") {
    return [result = d.output(d.type())](Warp& warp, Mask mask) {
      warp.set(result, mask, make_lanes([&](int) { return mask; }));
    };
  }
  if (d.opcode() == "fence" && d.accept("proxy")) return proxy_fence(d);
  // Launches and blocks run one at a time, so these have nothing to order.
  if (d.is_one_of({"griddepcontrol", "membar", "fence"})) {
    d.ignore({"wait", "launch_dependents", "sc", "acq_rel", "cta", "gl", "gpu", "sys"});
    return do_nothing;
  }
  return {};
}

}  // namespace gpusim
