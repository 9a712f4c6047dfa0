#pragma once

#include <span>

#include "machine/async_groups.h"

namespace gpusim {

struct Warp;

constexpr int kWarpgroupWarps = 4;

/// A warp's part in the products of its warpgroup. Their results arrive at once, so this keeps track of what
/// a GPU would still be using.
class WarpgroupPart {
 public:
  struct Product {
    std::span<const Row> accumulators;
    /// Empty if A is in shared memory.
    std::span<const Row> left;
    /// The addresses that it has borrowed from shared memory.
    std::vector<uint32_t> chunks;
  };

  /// An instruction on which the four warps must agree.
  struct Step {
    const Instruction* instruction;
    std::array<uint64_t, 2> descriptors{};

    bool operator==(const Step&) const = default;
  };

  void start_block(Row rows);

  void fence() { ++fences_; }
  void issue(const Warp& warp, Product product);
  void commit() { pending_.commit(kOneLane); }
  void wait(Warp& warp, uint32_t newest);

  /// Checks the registers of any other instruction.
  void touch(const Warp& warp, const Instruction& instruction);

  /// Those since the last barrier.
  std::vector<Step> steps;

 private:
  /// The whole warp commits together, so one lane stands for it.
  static constexpr Mask kOneLane = 1;

  struct Use {
    /// The last product to use the register, counted from 1.
    uint32_t product = 0;
    /// How many accumulators that product has, if this is one and nothing else has touched it since.
    uint32_t accumulators = 0;
    /// How many fences came before the last access, other than as A.
    uint32_t fences = 0;
  };

  void require_idle(const Warp& warp, const Use& use) const;
  void require_fenced(const Warp& warp, const Use& use) const;

  std::vector<Use> uses_;
  AsyncGroups<std::vector<uint32_t>> pending_;
  uint32_t fences_ = 0, issued_ = 0, finished_ = 0;
};

}  // namespace gpusim
