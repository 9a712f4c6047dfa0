#pragma once

#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/stage.h"
#include "attnc/codegen/strides.h"
#include "attnc/codegen/tile/statements.h"

/// The tile IR: the form in which both targets take a spec from its stages to its source.
///
/// A kernel is a grid of tasks, and a task is a short program over tiles.
namespace attnc {

/// Where a tile lives.
enum class Space : uint8_t {
  Task,       ///< in the memory of the thread that runs the task, or not yet placed
  Registers,  ///< shared out among a block's threads
  Shared,     ///< in a block's shared memory
};

/// How its elements are arranged there.
enum class Layout : uint8_t {
  RowMajor,
  Spread,     ///< rows down the grid of threads, and columns across it
  EvenFirst,  ///< spread too, but each 16 columns have the even ones first, as a dot with bytes leaves them
  Eights,  ///< spread too, but a lane has 8 neighbours of each 32 columns, as a dot with nibbles leaves them
  Fragments,  ///< as a matrix instruction takes its left operand, several elements to a register
  Squares,    ///< turned over, and cut into squares of 64, one for each warpgroup
  Swizzled,   ///< in panels of columns, whose chunks are permuted to spare the banks
  Turned,     ///< swizzled too, but each 16 columns lie in the order of a thread's slots, as fp8 fragments do
};

struct Tile {
  /// A read at its own axes.
  Expr element;
  DType dtype;
  Space space = Space::Task;
  Layout layout = Layout::RowMajor;
  /// With several, each access has one more index in front, which picks the buffer.
  int64_t buffers = 1;

  const std::string& name() const { return element.name(); }
  const Exprs& axes() const { return element.operands(); }
};

struct GridAxis {
  Expr index;
  /// It is ragged if it uses an earlier index.
  Expr extent;
  /// A limit on the extent that reads no tensor and uses no index. Undefined if nothing limits it.
  Expr most;

  /// Where the extents come from runs that are packed end to end, their sum has a far lower limit than `most`
  /// gives. The tasks of the run at the earlier index `run` fit in places of their own from `first` on, and
  /// all of them in `total` places.
  struct Packing {
    Expr run;
    Expr first;
    Expr total;
  };
  std::optional<Packing> packing;
  /// The algorithm's axis, if the index is a position on one.
  Expr task;
};

struct TileKernel {
  std::string name;
  /// The place of its stage in the plan, and how that is computed.
  size_t stage = 0;
  Strategy strategy;
  DType real = DType::F32;
  /// Tasks are best started in row-major order.
  std::vector<GridAxis> grid;
  /// The index among them that picks a tile of rows, if there are several.
  Expr row_tile;
  /// For a kernel with roles, the buffer from which its blocks draw their tasks.
  std::string counter;
  /// Set if it runs once for each of this many slabs, in a loop with its neighbours that have the same count.
  Expr slabs;
  /// Rows or Width.
  Lanes lanes = Lanes::Width;
  /// The axis of packed rows, and a number that divides its count.
  Expr row;
  int64_t row_multiple = 1;
  /// On a GPU, as in Schedule.
  int64_t warps = 1;
  int64_t stages = 1;
  /// On a CPU, as in Schedule.
  std::optional<int64_t> register_rows;
  std::optional<int64_t> register_vectors;
  /// Set for a scalar kernel, which has no tiles. Each of a task's lanes runs every statement, and this is
  /// its number: a thread of one warp on a GPU, and 0 on a CPU.
  Expr lane;
  std::vector<Tile> tiles;
  Block body;
  Names names;

  /// Declares a tile, and gives a read of it. One with no axes is a variable.
  Expr declare(const std::string& hint, const Exprs& axes, Type type = Type::Real);
  /// The same for a value that is assigned once, which needs no storage if it has no axes.
  Expr declare_constant(const std::string& hint, const Exprs& axes, Type type);
  /// Null for an unknown name.
  Tile* find(std::string_view tile_name);
  const Tile* find(std::string_view tile_name) const;
  bool is_tile(const Expr& e) const;
};

/// A tensor, as kernels see it.
struct Buffer {
  enum class Role : uint8_t { Input, Output, Workspace };

  std::string name;
  Role role;
  DType dtype;
  Exprs shape;
  /// Empty in the workspace, where buffers are row-major.
  std::vector<Stride> strides;
  /// The scalars that hold them at run time.
  std::vector<std::string> stride_names;
  /// Whether its rows are contiguous, and known to start and end on whole chunks. Never set for a CPU.
  bool is_aligned = false;
  /// Whether, in the workspace, it holds zeros when the first kernel that touches it starts.
  bool starts_zeroed = false;
  /// Whether the caller may pass the same tensor for another buffer, one of the two being written.
  bool may_alias = false;
};

struct Program {
  /// The signature and the checks.
  Algorithm algorithm;
  std::vector<Buffer> buffers;
  /// The run-time split count, if a kernel has one, and its value unless the caller gives another.
  Expr splits;
  int64_t default_splits = 1;
  /// The scalar that counts the slabs, if any kernel has them.
  Expr slab;
  /// They run one after another.
  std::vector<TileKernel> kernels;
  Names names;

  const Buffer* find(std::string_view name) const;
};

/// The buffers that some kernels read and write.
struct Touched {
  NameSet read;
  NameSet written;

  void add(const TileKernel& kernel, const Program& program);
  bool must_follow(const Touched& earlier) const;
};

}  // namespace attnc
