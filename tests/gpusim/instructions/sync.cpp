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
    warp.block.order.sync_warp(warp.index);
  };
}

Action elect(Decoder& d) {
  d.require({"sync"});
  const std::vector<Operand> results = d.list();
  if (results.size() != 2) d.refuse("its results");
  const Row leader = d.destination(results[0], kB32).row,
            is_leader = d.destination(results[1], kPredicate).row;
  return [=, members = decode_members(d)](Warp& warp, Mask mask) {
    const Lanes<Mask> allowed = get_members(warp, members, mask);
    const Lanes<int> first = make_lanes([&](int lane) { return std::countr_zero(allowed[lane] & mask); });
    warp.set(leader, mask, first);
    warp.set(is_leader, mask, make_lanes([&](int lane) { return first[lane] == lane ? ~0U : 0; }));
  };
}

void decode_barrier_operands(Decoder& d, size_t operands_after) {
  Instruction::Barrier& barrier = d.instruction().barrier;
  barrier.number = d.input(kB32);
  if (d.operands_left() > operands_after || !barrier.waits) barrier.threads = d.input(kB32);
  if (barrier.threads != kNoRow) d.instruction().reach = Reach::Block;
}

Action block_barrier(Decoder& d) {
  d.accept("cta");
  d.needs_whole_warp();
  Instruction& instruction = d.instruction();
  instruction.flow = Instruction::Flow::Barrier;
  instruction.barrier = {.waits = !d.accept("arrive"),
                         .is_aligned = d.accept("aligned") || d.opcode() == "bar"};
  if (!instruction.barrier.waits || d.accept("sync")) {
    decode_barrier_operands(d, 0);
    return do_nothing;
  }
  enum Mode : uint8_t { Count, All, Any };
  d.require({"red"});
  const int mode = d.require_one({"popc", "and", "or"});
  instruction.on_release = [mode, result = d.output(d.type())](Warp& warp, Mask mask) {
    const int value = mode == Count ? warp.votes : -((warp.votes != 0) == (mode == Any));
    warp.set(result, mask, make_lanes([&](int) { return value; }));
  };
  decode_barrier_operands(d, 1);
  // For `and`, the votes are those against.
  return [flip = mode == All ? kAllLanes : 0, predicate = d.input(kPredicate)](Warp& warp, Mask mask) {
    warp.votes = std::popcount((warp.where(predicate) ^ flip) & mask);
  };
}

Action proxy_fence(Decoder& d) {
  d.require({"async"});
  return [space = d.space()](Warp& warp, Mask mask) {
    if (space != Space::Global) warp.block.order.fence_proxy(warp.index, mask);
    if (space != Space::Shared) warp.block.order.fence_global_proxy(warp.index);
  };
}

Action memory_fence(Decoder& d) {
  if (d.accept("proxy")) return proxy_fence(d);
  const bool acquires = !d.accept("release"), releases = !d.accept("acquire");
  d.ignore({"sc", "acq_rel", "mbarrier_init"});
  if (d.accept_one({"cta", "cluster"})) return do_nothing;
  d.require_one({"gl", "gpu", "sys"});
  return [=](Warp& warp, Mask) {
    if (acquires) warp.block.order.acquire_from_grid(warp.index);
    if (releases) warp.block.order.release_to_grid(warp.index);
  };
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
  if (d.opcode() == "elect") return elect(d);
  if (d.is_one_of({"membar", "fence"})) return memory_fence(d);
  // The loop around it has a load or a wait, which gives others their turn.
  if (d.opcode() == "nanosleep") {
    d.input(d.type());
    return do_nothing;
  }
  // Launches run one at a time, so it has nothing to order.
  if (d.opcode() == "griddepcontrol") {
    d.require_one({"wait", "launch_dependents"});
    return do_nothing;
  }
  return {};
}

}  // namespace gpusim
