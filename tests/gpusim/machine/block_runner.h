#pragma once

#include <random>

#include "machine/launch.h"
#include "machine/warp.h"

namespace gpusim {

/// Decides who runs when. With the seed 0, everyone takes turns in order, and runs for as long as it can.
class Dice {
 public:
  explicit Dice(uint64_t seed) : is_used_(seed != 0), engine_(seed) {}

  /// In how many turns of eight a warp or a block is to sit out.
  int draw_laziness() { return is_used_ ? static_cast<int>(engine_() % 8) : 0; }
  bool sits_out(int laziness) { return draw_laziness() < laziness; }

 private:
  bool is_used_;
  std::mt19937_64 engine_;
};

/// A place on a multiprocessor, which runs one block after another.
class BlockRunner {
 public:
  BlockRunner(const Launch& launch, GlobalMemory& memory, GlobalRaces& races, Dice& dice,
              std::vector<Counts>& counts);
  BlockRunner(const BlockRunner&) = delete;

  void start(uint64_t index);
  bool is_running() const { return running_warps_ > 0; }
  /// Gives each warp a turn. Returns false if none has done anything that another could be waiting for.
  bool run_round();
  /// A line for each warp that has not exited.
  std::string describe_waits() const;

 private:
  /// Lanes of a warp that are at the same instruction.
  struct Path {
    uint32_t pc;
    Mask lanes;
    /// Whether it cannot go on until other lanes join it.
    bool is_waiting = false;
    /// Whether it has had its turn in this round.
    bool has_yielded = false;
  };

  /// A warp, and where its lanes are. Lanes that have exited are on no path.
  struct RunningWarp {
    Warp warp;
    std::vector<Path> paths;
    Mask alive = 0;
    /// The barrier that it waits at, and the last instruction at which it looked for a signal.
    const Instruction *barrier = nullptr, *poll = nullptr;
    int laziness = 0;

    void add(Path path);
  };

  /// One of those that `bar` names by number. Its masks are sets of warps.
  struct NamedBarrier {
    Mask arrived = 0, waiting = 0;
    int threads = 0, votes = 0;
    Clock clock;
  };

  Mask lanes_of(const Warp& warp) const;
  void start_warp(RunningWarp& running);
  void take_turn(RunningWarp& running);
  void run_path(RunningWarp& running, Path path, uint32_t limit);
  void synchronize(RunningWarp& running, Path path, Mask active);
  void leave_path(RunningWarp& running, Path path, Mask active);
  void arrive_at_barrier(RunningWarp& running, Mask active);
  void open(NamedBarrier& barrier);
  void require_no_exits(const Instruction& barrier);
  void compare_warpgroups();
  void finish();

  const Launch& launch_;
  const Kernel& kernel_;
  Dice& dice_;
  std::vector<Counts>& counts_;
  Block block_;
  Dim3 position_{};
  std::vector<RunningWarp> warps_;
  std::array<NamedBarrier, 16> barriers_;
  int running_warps_ = 0, laziness_ = 0;
  bool has_advanced_ = false;
  const Instruction* current_ = nullptr;
};

}  // namespace gpusim
