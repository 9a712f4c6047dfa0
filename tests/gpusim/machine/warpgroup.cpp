#include "machine/warp.h"

namespace gpusim {

void WarpgroupPart::start_block(Row rows) {
  *this = {};
  uses_.resize(rows);
}

void WarpgroupPart::issue(const Warp& warp, Product product) {
  ++issued_;
  for (const Row row : product.left) {
    Use& use = uses_[row];
    if (use.accumulators != 0) require_idle(warp, use);
    require_fenced(warp, use);
    use = {issued_, 0, use.fences};
  }
  const uint32_t count = product.accumulators.size();
  for (const Row row : product.accumulators) {
    Use& use = uses_[row];
    if (use.accumulators == 0) require_idle(warp, use);
    // Products of one shape may follow each other into an accumulator.
    if (use.accumulators != count) require_fenced(warp, use);
    use = {issued_, count, fences_};
  }
  pending_.issue(0, std::move(product.chunks));
}

void WarpgroupPart::wait(Warp& warp, uint32_t newest) {
  pending_.wait(kOneLane, newest, [&](int, const std::vector<uint32_t>& chunks) {
    ++finished_;
    for (const uint32_t address : chunks)
      warp.block.shared.give_back(address, whole_warp(warp.index), SharedMemory::Wgmma);
  });
}

void WarpgroupPart::touch(const Warp& warp, const Instruction& instruction) {
  const std::vector<Row>& rows = instruction.registers;
  if (instruction.is_copy) {
    // Compilers copy accumulators freely in PTX, and rely on ptxas to give both names one register.
    const Use source = uses_[rows[1]];
    if (source.product <= finished_) require_idle(warp, uses_[rows[0]]);
    uses_[rows[0]] = source;
    return;
  }
  for (const Row row : rows) {
    require_idle(warp, uses_[row]);
    uses_[row] = {.fences = fences_};
  }
}

void WarpgroupPart::require_idle(const Warp& warp, const Use& use) const {
  if (use.product <= finished_) return;
  warp.fail(kOneLane, std::string("this touches ") +
                          (use.accumulators != 0 ? "an accumulator" : "an A register") +
                          " of a wgmma that has not been waited for");
}

void WarpgroupPart::require_fenced(const Warp& warp, const Use& use) const {
  if (use.fences == fences_)
    warp.fail(kOneLane, "no wgmma.fence follows the last access to this wgmma's registers");
}

}  // namespace gpusim
