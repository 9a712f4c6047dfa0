#pragma once

#include "attnc/codegen/cuda/arch.h"
#include "attnc/codegen/emit/launch_plan.h"
#include "attnc/codegen/tile/ir.h"
#include "attnc/dsl/rewrite.h"

/// A task as one block of threads runs it.
///
/// The threads form a grid of rows and columns. The kernel's row axis is spread down it, each statement
/// spreads one more axis across it (its `lanes`), and any others are plain loops. A tile stays in registers
/// if every statement spreads it alike, with a copy in each thread along a side that it lacks. Otherwise it
/// lives in shared memory. Nothing is inferred and nothing is converted: a kernel has one layout.
namespace attnc::cuda {

inline constexpr int64_t kWarpLanes = 32;
inline constexpr int64_t kWarpgroupWarps = 4;
/// The side of the squares in Layout::Squares.
inline constexpr int64_t kSquare = 64;
/// The side of the square that the matrix instructions work on.
inline constexpr int64_t kFragment = 16;
/// The widest result of a warpgroup's instruction.
inline constexpr int64_t kWarpgroupColumns = 256;

/// How the positions of an axis are dealt to threads. Each lane takes `run` neighbours, the lanes of a warp
/// do that `repeats` times, then the next warp has its turn, and then the first one again.
///
/// The columns of a matrix instruction's result have 4 lanes, a run of 2 and 2 repeats. With two warps:
///
///     position   0 1 2 3 4 5 6 7   8 9 10 11 12 13 14 15   16 17 ...   32 33 ...
///     warp       0 0 0 0 0 0 0 0   0 0  0  0  0  0  0  0    1  1        0  0
///     lane       0 0 1 1 2 2 3 3   0 0  1  1  2  2  3  3    0  0        0  0
///     slot       0 1 0 1 0 1 0 1   2 3  2  3  2  3  2  3    0  1        4  5
///
/// A slot is an index into a thread's registers.
struct Spread {
  int64_t lanes = 1;
  int64_t run = 1;
  int64_t repeats = 1;
  int64_t warps = 1;
  /// The scalar that holds this thread's first position.
  Expr origin;
  /// Whether each warp takes all its turns together, which gives it one unbroken part of every axis. The
  /// origin is then the thread's first position in an axis of one turn for each warp.
  bool is_parted = false;

  /// The positions of one warp's turn, and of a round of all the warps.
  int64_t span() const { return lanes * run * repeats; }
  int64_t granule() const { return span() * warps; }
  /// How many positions of an axis a thread holds.
  int64_t slots(const Expr& axis) const { return capacity_of(axis) / granule() * run * repeats; }
  /// The positions that a warp holds of an axis, once that is padded.
  int64_t part(const Expr& axis) const { return (capacity_of(axis) + granule() - 1) / granule() * span(); }
  /// This thread's first position on an axis, and how far a slot's lies past that.
  Expr first(const Expr& axis) const;
  Expr offset(const Expr& slot) const;
};

/// The roles that a block's warps may have.
enum class Part : uint8_t {
  Producer,   ///< draws tasks, and brings their operands to shared memory
  Fetcher,    ///< brings the vectors among them, word by word, which spares the producer's few registers
  Converter,  ///< turns quantised operands there into the type of their dots
  Consumer,   ///< computes
  Courier,    ///< takes results from shared memory to their tensors
};

/// Buffers in shared memory that one role fills and another empties, each with a barrier for either event.
struct Ring {
  std::string name;
  Part writer;
  /// Unset if every role reads it.
  std::optional<Part> reader;
  int64_t buffers;
  /// The tiles that travel in it.
  NameSet tiles;
  /// The warps that make each move on one buffer.
  int64_t writers = 0;
  int64_t readers = 0;
  bool has_async_copies = false;
  /// Whether threads write what a dot or a bulk copy reads, which sees shared memory by another path.
  bool needs_fence = false;
  /// Whether threads read what the next bulk copy overwrites by that path.
  bool fences_reads = false;
};

struct BlockKernel : TileKernel {
  Arch arch;
  Spread rows;
  Spread columns;
  /// The scalars that hold the thread's and the block's index.
  Expr thread;
  Expr block;
  /// The size of the grid.
  Expr blocks;
  /// Whether its dots are run by groups of four warps, in the background.
  bool has_warpgroup_dots = false;
  /// Whether its dots read their operands where they are, for want of shared memory.
  bool reads_in_place = false;
  /// How many blocks its registers must leave room for on a multiprocessor. With 0, ptxas decides.
  int least_blocks = 0;
  /// With roles: the buffers of the tiles that are copied once a task, and whether results leave by the
  /// courier.
  int64_t task_buffers = 2;
  bool stages_results = true;
  /// The tiles in shared memory that score functions read, and the most buffers that a ring gives each. With
  /// none, the scores read the tensors themselves.
  NameSet biases;
  int64_t bias_buffers = 2;
  std::vector<Ring> rings;
  std::vector<TensorMap> tensor_maps;
  /// Once axes have been padded: the count of each that is not all in use.
  ExprMap<Expr> counts;

  /// The threads that compute. With roles, a block has one warpgroup more.
  int64_t threads() const { return kWarpLanes * warps; }
  /// Null if the tile travels in none.
  Ring* ring_of(std::string_view tile);
  const Ring* ring_of(std::string_view tile) const;
  bool is_shared(const Expr& e) const { return is_tile(e) && tile_of(e).space == Space::Shared; }
  bool in_registers(const Expr& e) const { return is_tile(e) && !is_shared(e); }
  /// The tile that an access goes to.
  const Tile& tile_of(const Expr& access) const { return *find(access.name()); }
  /// The row that an access to a shared tile goes to. All the axes but the last count as rows.
  Expr shared_row(const Expr& access) const;

  /// Declares a tile that has its place already.
  Expr declare_in(Space space, Layout layout, const std::string& hint, const Exprs& axes, DType dtype,
                  Type type = Type::Real);
  Expr declare_shared(const std::string& hint, const Exprs& axes, DType dtype, Type type = Type::Real);
  /// An integer of which each thread has its own copy.
  Expr declare_variable(const std::string& hint, DType dtype);
  void move_to_shared(const Expr& tile, DType dtype);

  /// How a statement spreads an axis, or null if it loops over it.
  const Spread* spread_of(const Expr& axis, const Assign& assign) const;
  /// Whether a statement touches no tile in registers, so that all threads can share out its elements in
  /// memory order.
  bool is_flat(const Statement& statement) const;
};

/// A tile kernel with a block's scalars named, and nothing else decided.
BlockKernel block_of(const TileKernel& kernel, const Arch& arch);

/// The names that a block provides.
NameSet scalars_of(const BlockKernel& kernel);

/// Whether a statement is a copy that runs in the background, on the threads that start it.
bool is_async(const Statement& statement);

/// The rows of one buffer of a tile in shared memory, and its size.
int64_t rows_of(const Tile& tile);
int64_t bytes_of(const Tile& tile);

/// The chunks in a row of one panel, in a swizzled tile that is `chunks` wide.
inline int64_t panel_chunks(int64_t chunks) { return chunks % 8 == 0 ? 8 : chunks & -chunks; }

inline int64_t round_up(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

/// The tile IR, and what else is decided of the block.
std::string to_string(const BlockKernel& kernel);

}  // namespace attnc::cuda
