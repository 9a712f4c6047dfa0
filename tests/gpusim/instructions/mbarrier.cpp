// The instructions on mbarriers.

#include "instructions/elementwise.h"

namespace gpusim {
namespace {

Action initialize_mbarrier(Decoder& d) {
  const Address address = d.shared_address();
  return [address, count = d.input(kB32)](Warp& warp, Mask mask) {
    for_lanes(mask, [&](int lane) {
      Mbarrier::initialize(warp, lane, get_address(warp, address, lane), warp.get<uint32_t>(count, lane));
    });
  };
}

Action invalidate_mbarrier(Decoder& d) {
  return [address = d.shared_address()](Warp& warp, Mask mask) {
    for_lanes(mask, [&](int lane) { Mbarrier::invalidate(warp, lane, get_address(warp, address, lane)); });
  };
}

/// The state that an arrival returns is the number of its phase.
Action arrive_on_mbarrier(Decoder& d) {
  const bool arrives = d.accept("arrive"), expects = d.accept("expect_tx");
  if (!arrives && !expects) d.refuse();
  const Row state = arrives ? d.output({Type::Bits, 64}) : d.symbols().sink();
  const Address address = d.shared_address();
  const Row bytes = expects ? d.input(kB32) : d.symbols().literal(0);
  const Row count = !expects && d.has_operand() ? d.input(kB32) : d.symbols().literal(arrives ? 1 : 0);
  return [=](Warp& warp, Mask mask) {
    Lanes<uint64_t> phases{};
    const Mbarrier* released = nullptr;
    for_lanes(mask, [&](int lane) {
      Mbarrier& barrier = Mbarrier::at(warp, lane, get_address(warp, address, lane));
      if (arrives && std::exchange(released, &barrier) != &barrier) barrier.release(warp);
      phases[lane] = barrier.phase();
      barrier.expect_bytes(warp, warp.get<uint32_t>(bytes, lane));
      barrier.arrive(warp, lane, warp.get<uint32_t>(count, lane));
    });
    warp.set(state, mask, phases);
    warp.outcome = Outcome::Signalled;
  };
}

Action wait_on_mbarrier(Decoder& d) {
  const bool has_parity = d.accept("parity");
  const Row result = d.output(kPredicate);
  const Address address = d.shared_address();
  const Row phase = d.input(kB32);
  // A limit on the time.
  if (d.has_operand()) d.input(kB32);
  return [=](Warp& warp, Mask mask) {
    Lanes<uint32_t> ended{};
    std::optional<std::pair<uint64_t, uint32_t>> last_question;
    bool has_ended = false;
    for_lanes(mask, [&](int lane) {
      const std::pair question(get_address(warp, address, lane), warp.get<uint32_t>(phase, lane));
      if (std::exchange(last_question, question) != question) {
        if (has_parity && question.second > 1)
          warp.fail(kLaneBits[lane], "a parity is 0 or 1, not " + std::to_string(question.second));
        Mbarrier& barrier = Mbarrier::at(warp, lane, question.first);
        has_ended = barrier.test(warp, question.second % 2);
        if (!has_ended) {
          warp.outcome = Outcome::Polled;
          warp.polled_mbarrier = &barrier - warp.block.mbarriers.data();
        }
      }
      ended[lane] = has_ended ? ~0U : 0;
    });
    warp.set(result, mask, ended);
  };
}

}  // namespace

Action decode_mbarrier(Decoder& d) {
  if (d.opcode() != "mbarrier") return {};
  d.require({"b64"});
  if (d.accept("init")) return initialize_mbarrier(d);
  if (d.accept("inval")) return invalidate_mbarrier(d);
  d.ignore({"release", "acquire", "cta", "cluster"});
  d.synchronizes(Reach::Block);
  if (d.accept_one({"try_wait", "test_wait"})) return wait_on_mbarrier(d);
  if (!d.instruction().opcode.starts_with("mbarrier.arrive")) d.accept("relaxed");
  return arrive_on_mbarrier(d);
}

}  // namespace gpusim
