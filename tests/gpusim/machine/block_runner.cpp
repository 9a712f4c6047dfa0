#include "machine/block_runner.h"

#include <utility>

namespace gpusim {
namespace {

using Flow = Instruction::Flow;

Dim3 unflatten(uint64_t index, const Dim3& size) {
  return {static_cast<uint32_t>(index % size[0]), static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

std::string to_string(const Dim3& index) {
  return "(" + std::to_string(index[0]) + ", " + std::to_string(index[1]) + ", " + std::to_string(index[2]) +
         ")";
}

std::string to_string(const Instruction& instruction) {
  return "PTX line " + std::to_string(instruction.line) + ": " + instruction.opcode;
}

int warps_in(const Launch& launch) { return (volume(launch.block) + kLanes - 1) / kLanes; }

Mask members_of(const Warp& warp, const Instruction& instruction, Mask lanes) {
  Mask all = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    all |= warp.get<Mask>(instruction.members, lane) & (lanes & kLaneBits[lane] ? kAllLanes : 0);
  }
  return all;
}

}  // namespace

void BlockRunner::RunningWarp::add(Path path) {
  if (path.lanes == 0) return;
  const auto same = std::ranges::find(paths, path.pc, &Path::pc);
  if (same == paths.end()) {
    paths.push_back(path);
  } else {
    *same = {path.pc, path.lanes | same->lanes, false, path.has_yielded};
  }
}

BlockRunner::BlockRunner(const Launch& launch, GlobalMemory& memory, GlobalRaces& races, Dice& dice,
                         std::vector<Counts>& counts)
    : launch_(launch),
      kernel_(*launch.kernel),
      dice_(dice),
      counts_(counts),
      block_{memory,
             races,
             launch.device,
             launch.parameters,
             Ordering(warps_in(launch)),
             SharedMemory(kernel_.static_shared_bytes + launch.dynamic_shared_bytes, block_.order,
                          kernel_.reach == Reach::None ? 0 : warps_in(launch))} {
  // Code that relies on registers or local memory starting as zeros gets NaNs.
  Warp::Register garbage;
  garbage.lanes.fill(~0U);
  for (int index = 0; index < warps_in(launch); ++index) {
    Warp warp{block_, index, std::vector(kernel_.rows, garbage),
              std::vector<uint8_t>(kernel_.local_bytes * kLanes, 0xff)};
    for (const auto& [row, value] : kernel_.literals) warp.registers[row].lanes.fill(value);
    warps_.push_back({std::move(warp)});
  }
}

Mask BlockRunner::lanes_of(const Warp& warp) const {
  return kAllLanes >> std::max<int>(0, warp.thread(kLanes) - volume(launch_.block));
}

void BlockRunner::start(uint64_t index) {
  position_ = unflatten(index, launch_.grid);
  block_.order.start_block(index);
  block_.shared.start_block();
  block_.mbarriers.clear();
  block_.spare_registers = 0;
  for (NamedBarrier& barrier : barriers_) {
    if (barrier.arrived != 0) barrier = {};
  }
  for (RunningWarp& running : warps_) start_warp(running);
  running_warps_ = std::ssize(warps_);
  laziness_ = dice_.draw_laziness();
}

void BlockRunner::start_warp(RunningWarp& running) {
  Warp& warp = running.warp;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Position position{unflatten(warp.thread(lane), launch_.block),
                            launch_.block,
                            position_,
                            launch_.grid,
                            static_cast<uint32_t>(lane),
                            static_cast<uint32_t>(warp.index),
                            launch_.dynamic_shared_bytes};
    for (const auto& [row, value] : kernel_.special_registers)
      warp.registers[row].lanes[lane] = value(position);
  }
  warp.copies.clear();
  warp.bulk_writes.clear();
  warp.register_budget = kernel_.register_budget;
  if (kernel_.has_wgmma) warp.warpgroup.start_block(kernel_.rows);
  running.alive = lanes_of(warp);
  running.paths = {{0, running.alive}};
  running.laziness = dice_.draw_laziness();
}

bool BlockRunner::run_round() {
  has_advanced_ = false;
  if (dice_.sits_out(laziness_)) return false;
  try {
    for (RunningWarp& running : warps_) {
      if (!dice_.sits_out(running.laziness)) take_turn(running);
    }
    for (const RunningWarp& running : warps_) {
      if (running.barrier && running.barrier->barrier.threads == kNoRow) require_no_exits(*running.barrier);
    }
    if (!is_running()) finish();
  } catch (const Fault& fault) {
    throw Fault(fault.kind, fault.thread,
                std::string(fault.what()) + "\n  in kernel " + kernel_.name + ", block " +
                    to_string(position_) + ", thread " + to_string(unflatten(fault.thread, launch_.block)) +
                    ", " + to_string(*current_));
  }
  return has_advanced_;
}

void BlockRunner::take_turn(RunningWarp& running) {
  std::vector<Path>& paths = running.paths;
  const auto rank = [&](const Path& path) { return kernel_.code[path.pc].rank; };
  for (Path& path : paths) path.has_yielded = false;
  while (!paths.empty() && running.barrier == nullptr) {
    const auto next = std::ranges::min_element(paths, {}, [&](const Path& path) {
      return std::tuple(path.is_waiting, path.has_yielded, rank(path));
    });
    const Path path = *next;
    if (path.has_yielded) return;
    if (path.is_waiting) {
      current_ = &kernel_.code[path.pc];
      running.warp.fail(path.lanes, std::string("divergent ") +
                                        (current_->flow == Flow::Barrier ? "barrier" : "warp operation") +
                                        ": other lanes of this warp never get here");
    }
    paths.erase(next);
    uint32_t limit = ~0U;
    for (const Path& other : paths) {
      if (!other.is_waiting && !other.has_yielded) limit = std::min(limit, rank(other));
    }
    run_path(running, path, limit);
  }
}

/// Runs until the lanes part, wait or exit, or reach the rank of another path.
void BlockRunner::run_path(RunningWarp& running, Path path, uint32_t limit) {
  Warp& warp = running.warp;
  const Instruction* const code = kernel_.code.data();
  Counts* const counts = counts_.data();
  const bool has_wgmma = kernel_.has_wgmma;
  while (code[path.pc].rank < limit) {
    const Instruction& instruction = *(current_ = &code[path.pc]);
    Mask active = path.lanes;
    if (instruction.guard != kNoRow) {
      active &= warp.where(instruction.guard) ^ (instruction.guard_negated ? kAllLanes : 0);
    }
    if (instruction.members != kNoRow && path.lanes != running.alive &&
        (members_of(warp, instruction, active) & running.alive & ~path.lanes) != 0) {
      path.is_waiting = true;
      break;
    }
    warp.instruction = &instruction;
    warp.counts = &counts[path.pc++];
    ++warp.counts->instructions;
    if (active == 0) continue;
    if (has_wgmma) warp.warpgroup.touch(warp, instruction);
    if (instruction.flow == Flow::Next) {
      instruction.action(warp, active);
    } else if (instruction.flow == Flow::Branch && active == path.lanes) {
      path.pc = instruction.target;
    } else {
      return leave_path(running, path, active);
    }
  }
  running.add(path);
}

void BlockRunner::leave_path(RunningWarp& running, Path path, Mask active) {
  const Instruction& instruction = *current_;
  if (instruction.flow == Flow::Synchronize) return synchronize(running, path, active);
  if (instruction.flow == Flow::Barrier) {
    if (active != path.lanes)
      running.warp.fail(path.lanes & ~active, "divergent barrier: this thread skips it");
    path.has_yielded = true;
    running.add(path);
    return arrive_at_barrier(running, active);
  }
  running.add({path.pc, path.lanes & ~active});
  if (instruction.flow == Flow::Branch) return running.add({instruction.target, active});
  running.alive &= ~active;
  if (running.alive == 0) --running_warps_;
  has_advanced_ = true;
  for (Path& other : running.paths) other.is_waiting = false;
}

void BlockRunner::synchronize(RunningWarp& running, Path path, Mask active) {
  Warp& warp = running.warp;
  warp.outcome = Outcome::Passed;
  const int last_mbarrier = std::exchange(warp.polled_mbarrier, -1);
  current_->action(warp, active);
  if (warp.outcome == Outcome::Polled || warp.outcome == Outcome::Blocked) {
    running.poll = current_;
    path.has_yielded = true;
    if (warp.outcome == Outcome::Blocked) --path.pc;
  } else {
    warp.polled_mbarrier = last_mbarrier;
    has_advanced_ |= warp.outcome == Outcome::Signalled;
    // Lanes that had skipped this would run ahead alone, which is allowed but would spoil the counts.
    path.has_yielded = running.paths.empty() && dice_.sits_out(running.laziness);
  }
  running.add(path);
}

void BlockRunner::arrive_at_barrier(RunningWarp& running, Mask active) {
  Warp& warp = running.warp;
  const Instruction& instruction = *current_;
  const Instruction::Barrier& operands = instruction.barrier;
  const int lane = std::countr_zero(active), all_threads = std::ssize(warps_) * kLanes;
  const auto number = warp.get<uint32_t>(operands.number, lane);
  const int threads = operands.threads == kNoRow ? all_threads : warp.get<int>(operands.threads, lane);
  if (number >= barriers_.size() || threads <= 0 || threads > all_threads || threads % kLanes != 0) {
    warp.fail(active, "this block has no barrier " + std::to_string(number) + " for " +
                          std::to_string(threads) + " threads");
  }
  NamedBarrier& barrier = barriers_[number];
  const Mask self = kLaneBits[warp.index];
  if (barrier.arrived & self) warp.fail(active, "this warp arrives twice before its barrier opens");
  if (barrier.arrived != 0 && barrier.threads != threads)
    warp.fail(active, "other warps expect " + std::to_string(barrier.threads) + " threads at this barrier");
  if (operands.threads == kNoRow) require_no_exits(instruction);
  if (operands.threads == kNoRow && operands.is_aligned && barrier.waiting != 0) {
    if (const Instruction* other = warps_[std::countr_zero(barrier.waiting)].barrier; other != &instruction) {
      current_ = other;
      warp.fail(active,
                "divergent barrier: this thread waits at PTX line " + std::to_string(instruction.line));
    }
  }

  warp.votes = 0;
  instruction.action(warp, active);
  barrier.votes += warp.votes;
  barrier.threads = threads;
  barrier.arrived |= self;
  if (operands.waits) {
    barrier.waiting |= self;
    running.barrier = &instruction;
  } else {
    block_.order.release(warp.index, barrier.clock);
  }
  has_advanced_ = true;
  if (std::popcount(barrier.arrived) * kLanes == threads) open(barrier);
}

void BlockRunner::open(NamedBarrier& barrier) {
  if (std::popcount(barrier.waiting) == std::ssize(warps_)) compare_warpgroups();
  block_.order.sync_warps(barrier.waiting, barrier.clock);
  for_lanes(barrier.waiting, [&](int index) {
    RunningWarp& running = warps_[index];
    running.warp.votes = barrier.votes;
    if (running.barrier->on_release) running.barrier->on_release(running.warp, running.alive);
    running.barrier = nullptr;
  });
  barrier = {};
}

void BlockRunner::require_no_exits(const Instruction& barrier) {
  for (const RunningWarp& running : warps_) {
    if (running.alive == lanes_of(running.warp)) continue;
    current_ = &barrier;
    running.warp.fail(lanes_of(running.warp) & ~running.alive, "divergent barrier: this thread has exited");
  }
}

/// Warps run one after another, so what they must do together is compared afterwards.
void BlockRunner::compare_warpgroups() {
  const std::vector<WarpgroupPart::Step> none;
  for (size_t first = 0; first < warps_.size(); first += kWarpgroupWarps) {
    const Warp& leader = warps_[first].warp;
    const auto& steps = leader.warpgroup.steps;
    for (size_t index = first + 1; index < first + kWarpgroupWarps; ++index) {
      const auto& others = index < warps_.size() ? warps_[index].warp.warpgroup.steps : none;
      if (steps == others) continue;
      const auto [step, other] = std::ranges::mismatch(steps, others);
      current_ = (step != steps.end() ? step : other)->instruction;
      leader.fail(kAllLanes, "divergent warpgroup: warps " + std::to_string(first) + " and " +
                                 std::to_string(index) + " do not both run this, with the same descriptors");
    }
  }
  for (RunningWarp& running : warps_) running.warp.warpgroup.steps.clear();
}

/// The next block gets this one's shared memory, so no copy may still be using it.
void BlockRunner::finish() {
  compare_warpgroups();
  for (const RunningWarp& running : warps_) {
    if (const Mask lanes = running.warp.bulk_reads.busy_lanes())
      running.warp.fail(lanes, "the block exits while a bulk store may still be reading its shared memory");
  }
  for (const Mbarrier& barrier : block_.mbarriers) {
    if (barrier.has_unseen_copies())
      throw Fault(Fault::Other, 0,
                  "the block exits with a copy that nobody has waited for: " + barrier.describe());
  }
}

std::string BlockRunner::describe_waits() const {
  std::string text;
  for (const RunningWarp& running : warps_) {
    if (running.alive == 0) continue;
    text += "\n  block " + to_string(position_) + ", warp " + std::to_string(running.warp.index) + ", " +
            to_string(running.barrier ? *running.barrier : *running.poll);
    if (!running.barrier && running.warp.polled_mbarrier >= 0)
      text += ", where " + block_.mbarriers[running.warp.polled_mbarrier].describe();
  }
  return text;
}

}  // namespace gpusim
