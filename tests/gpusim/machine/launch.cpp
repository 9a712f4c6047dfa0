#include "machine/launch.h"

#include <cfenv>

#include "machine/warp.h"

namespace gpusim {
namespace {

using Flow = Instruction::Flow;

/// Lanes of a warp that are at the same instruction.
struct Path {
  uint32_t pc;
  Mask lanes;
  /// Whether it cannot go on until other lanes join it.
  bool is_waiting = false;
};

/// A warp, and where its lanes are. Lanes that have exited are on no path.
struct RunningWarp {
  Warp warp;
  std::vector<Path> paths;
  Mask alive = 0;
  /// The barrier that it waits at.
  const Instruction* barrier = nullptr;

  void add(Path path) {
    if (path.lanes == 0) return;
    const auto same = std::ranges::find(paths, path.pc, &Path::pc);
    if (same == paths.end()) {
      paths.push_back(path);
    } else {
      *same = {path.pc, path.lanes | same->lanes};
    }
  }
};

Dim3 unflatten(uint64_t index, const Dim3& size) {
  return {static_cast<uint32_t>(index % size[0]), static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

std::string to_string(const Dim3& index) {
  return "(" + std::to_string(index[0]) + ", " + std::to_string(index[1]) + ", " + std::to_string(index[2]) +
         ")";
}

/// Keeps the caller's rounding mode and flush-to-zero setting out of a kernel, and the other way round.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

class Executor {
 public:
  Executor(const Launch& launch, GlobalMemory& memory)
      : launch_(launch),
        kernel_(*launch.kernel),
        block_{memory, launch.device, launch.parameters,
               SharedMemory(kernel_.static_shared_bytes + launch.dynamic_shared_bytes),
               static_cast<int>(volume(launch.block))},
        counts_(kernel_.code.size()) {
    // Code that relies on registers or local memory starting as zeros gets NaNs.
    Warp::Register garbage;
    garbage.lanes.fill(~0U);
    for (int index = 0; index * kLanes < block_.threads; ++index) {
      Warp warp{block_, index, std::vector(kernel_.rows, garbage),
                std::vector<uint8_t>(kernel_.local_bytes * kLanes, 0xff)};
      for (const auto& [row, value] : kernel_.literals) warp.registers[row].lanes.fill(value);
      warps_.push_back({std::move(warp)});
    }
  }

  std::vector<Counts> run_grid() {
    for (uint64_t index = 0; index < volume(launch_.grid); ++index) {
      const Dim3 block = unflatten(index, launch_.grid);
      try {
        run_block(block);
      } catch (const Fault& fault) {
        throw Fault(fault.kind, fault.thread,
                    std::string(fault.what()) + "\n  in kernel " + kernel_.name + ", block " +
                        to_string(block) + ", thread " + to_string(unflatten(fault.thread, launch_.block)) +
                        ", PTX line " + std::to_string(current_->line) + ": " + current_->opcode);
      }
    }
    return std::move(counts_);
  }

 private:
  void start_warp(RunningWarp& running, const Dim3& block) {
    Warp& warp = running.warp;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Position position{unflatten(warp.thread(lane), launch_.block),
                              launch_.block,
                              block,
                              launch_.grid,
                              static_cast<uint32_t>(lane),
                              static_cast<uint32_t>(warp.index),
                              launch_.dynamic_shared_bytes};
      for (const auto& [row, value] : kernel_.special_registers)
        warp.registers[row].lanes[lane] = value(position);
    }
    warp.copies.clear();
    if (kernel_.has_wgmma) warp.warpgroup.start_block(kernel_.rows);
    running.alive = kAllLanes >> std::max(0, warp.thread(kLanes) - block_.threads);
    running.paths = {{0, running.alive}};
  }

  void run_block(const Dim3& block) {
    block_.shared.start_block();
    for (RunningWarp& running : warps_) start_warp(running, block);
    do {
      for (RunningWarp& running : warps_) run_to_barrier(running);
      if (kernel_.has_wgmma) compare_warpgroups();
    } while (open_barrier());
  }

  /// Warps run one after another, so what they must do together is compared afterwards.
  void compare_warpgroups() {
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
                                   std::to_string(index) +
                                   " do not both run this, with the same descriptors");
      }
    }
    for (RunningWarp& running : warps_) running.warp.warpgroup.steps.clear();
  }

  /// Returns false if every warp has exited instead.
  bool open_barrier() {
    const auto first = std::ranges::find_if(warps_, &RunningWarp::barrier);
    if (first == warps_.end()) return false;
    current_ = first->barrier;
    for (RunningWarp& running : warps_) {
      const Mask all = kAllLanes >> std::max(0, running.warp.thread(kLanes) - block_.threads);
      if (running.alive != all)
        running.warp.fail(all & ~running.alive, "divergent barrier: this thread has exited");
      if (running.barrier != current_) {
        running.warp.fail(
            all, "divergent barrier: this thread waits at PTX line " + std::to_string(running.barrier->line));
      }
      if (current_->on_release) current_->on_release(running.warp, all);
      running.barrier = nullptr;
    }
    block_.votes = 0;
    block_.shared.sync_block();
    return true;
  }

  void run_to_barrier(RunningWarp& running) {
    std::vector<Path>& paths = running.paths;
    const auto rank = [&](const Path& path) { return kernel_.code[path.pc].rank; };
    while (!paths.empty() && running.barrier == nullptr) {
      const auto next = std::ranges::min_element(
          paths, {}, [&](const Path& path) { return std::pair(path.is_waiting, rank(path)); });
      const Path path = *next;
      if (path.is_waiting) {
        current_ = &kernel_.code[path.pc];
        running.warp.fail(path.lanes, std::string("divergent ") +
                                          (current_->flow == Flow::Barrier ? "barrier" : "warp operation") +
                                          ": other lanes of this warp never get here");
      }
      paths.erase(next);
      uint32_t limit = ~0U;
      for (const Path& other : paths) {
        if (!other.is_waiting) limit = std::min(limit, rank(other));
      }
      run_path(running, path, limit);
    }
  }

  static Mask members(const Warp& warp, const Instruction& instruction, Mask lanes) {
    Mask all = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      all |= warp.get<Mask>(instruction.members, lane) & (lanes & kLaneBits[lane] ? kAllLanes : 0);
    }
    return all;
  }

  /// Runs until the lanes part, wait or exit, or reach the rank of another path.
  void run_path(RunningWarp& running, Path path, uint32_t limit) {
    Warp& warp = running.warp;
    const Instruction* const code = kernel_.code.data();
    while (code[path.pc].rank < limit) {
      const Instruction& instruction = *(current_ = &code[path.pc]);
      Mask active = path.lanes;
      if (instruction.guard != kNoRow) {
        active &= warp.where(instruction.guard) ^ (instruction.guard_negated ? kAllLanes : 0);
      }
      if (instruction.members != kNoRow && path.lanes != running.alive &&
          (members(warp, instruction, active) & running.alive & ~path.lanes) != 0) {
        path.is_waiting = true;
        break;
      }
      warp.instruction = &instruction;
      warp.counts = &counts_[path.pc++];
      ++warp.counts->instructions;
      if (active == 0) continue;
      if (kernel_.has_wgmma) warp.warpgroup.touch(warp, instruction);
      if (instruction.flow == Flow::Next) {
        instruction.action(warp, active);
      } else if (instruction.flow == Flow::Branch && active == path.lanes) {
        path.pc = instruction.target;
      } else {
        return leave_path(running, path, instruction, active);
      }
    }
    running.add(path);
  }

  static void leave_path(RunningWarp& running, Path path, const Instruction& instruction, Mask active) {
    if (instruction.flow == Flow::Barrier) {
      if (active != path.lanes)
        running.warp.fail(path.lanes & ~active, "divergent barrier: this thread skips it");
      instruction.action(running.warp, active);
      running.barrier = &instruction;
      return running.add(path);
    }
    running.add({path.pc, path.lanes & ~active});
    if (instruction.flow == Flow::Branch) return running.add({instruction.target, active});
    running.alive &= ~active;
    for (Path& other : running.paths) other.is_waiting = false;
  }

  const Launch& launch_;
  const Kernel& kernel_;
  Block block_;
  std::vector<RunningWarp> warps_;
  std::vector<Counts> counts_;
  const Instruction* current_ = nullptr;
};

}  // namespace

std::vector<Counts> execute(const Launch& launch, GlobalMemory& memory) {
  const DefaultArithmetic arithmetic;
  return Executor(launch, memory).run_grid();
}

}  // namespace gpusim
