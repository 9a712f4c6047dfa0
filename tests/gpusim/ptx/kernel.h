#pragma once

#include <array>
#include <functional>
#include <map>

#include "ptx/syntax.h"

namespace gpusim {

constexpr int kLanes = 32;

template <class T>
using Lanes = std::array<T, kLanes>;

/// A set of lanes.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

/// An index into a warp's registers, where each row has 32 bits for each lane. Literals and special registers
/// have rows too. A 64-bit value takes two, the low half first, and a true predicate has every bit set.
using Row = uint32_t;
constexpr Row kNoRow = ~Row{0};

struct Warp;

/// Does an instruction's work in some lanes of a warp.
using Action = std::function<void(Warp&, Mask)>;

/// How far an instruction's signals go, not counting the barriers at which the whole block stops.
enum class Reach : uint8_t { None, Block, Grid };

struct Instruction {
  /// After `Synchronize`, the warp's `outcome` says whether others get a turn.
  enum class Flow : uint8_t { Next, Branch, Exit, Barrier, Synchronize };

  struct Barrier {
    /// With no count of threads, it is for the whole block.
    Row number = kNoRow, threads = kNoRow;
    bool waits = true;
    /// Whether the whole block must meet at one instruction.
    bool is_aligned = true;
  };

  Action action;
  Flow flow = Flow::Next;
  bool guard_negated = false;
  Row guard = kNoRow;
  /// The mask of the lanes that must get here before any of them goes on.
  Row members = kNoRow;
  uint32_t target = 0;
  /// Of a warp's diverged lanes, those at the lowest rank run first.
  uint32_t rank = 0;
  /// The registers that it names, in order.
  std::vector<Row> registers;
  /// Whether it only copies the second of those to the first.
  bool is_copy = false;
  Reach reach = Reach::None;
  Barrier barrier;
  /// Runs when a barrier opens.
  Action on_release;
  /// The outermost loop that holds it, counted from 1; 0 outside loops.
  int loop = 0;
  int line = 0;
  std::string opcode;
};

using Dim3 = std::array<uint32_t, 3>;

inline uint64_t volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

/// What a thread can ask about itself.
struct Position {
  Dim3 thread, block_size, block, grid_size;
  uint32_t lane, warp, dynamic_shared_bytes;
};

using SpecialRegister = std::function<uint32_t(const Position&)>;

/// Keeps the addresses of a kernel's parameters apart from those of a call's, which are in local memory.
constexpr uint64_t kFirstParameter = 1 << 24;

/// An entry function, decoded, with its calls inlined.
struct Kernel {
  struct Parameter {
    uint64_t offset, bytes;
  };

  std::string name;
  std::vector<Instruction> code;
  Row rows = 0;
  std::vector<std::pair<Row, uint32_t>> literals;
  std::vector<std::pair<Row, SpecialRegister>> special_registers;
  std::vector<Parameter> parameters;
  uint64_t parameter_bytes = 0;
  uint64_t local_bytes = 0;
  /// Dynamic shared memory starts here.
  uint64_t static_shared_bytes = 0;
  bool has_wgmma = false;
  Reach reach = Reach::None;
  /// The registers that each thread starts with, if ptxas uses all that the launch bounds allow.
  int register_budget = 0;
  int min_threads;
  int max_threads;
};

/// `globals` has the addresses of the source's global and constant variables.
Kernel link(const Source& source, const Function& entry, const std::map<std::string, uint64_t>& globals);

/// Sets each instruction's rank and loop.
///
/// The ranks follow the branches, whatever the order of the text: both arms of an `if` come before their
/// join, and all of a loop comes before its exit. So diverged lanes meet again as early as they can.
void rank_instructions(std::vector<Instruction>& code);

}  // namespace gpusim
