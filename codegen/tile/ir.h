#pragma once

#include <functional>
#include <set>
#include <variant>

#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/strides.h"
#include "attnc/dsl/algorithm.h"

/// The tile IR: the last form that all targets share.
///
/// A kernel is a grid of tasks, and a task is a short program over tiles. It keeps the language's
/// expressions. An axis is now a position inside a tile, a Read of a tile is like a Read of a tensor, and a
/// scalar that is set once is a Symbol. Each assignment runs over all the axes of its target.
namespace attnc {

/// An axis of tiles, with room for `capacity` positions, of which the first `count` are in use.
Expr tile_axis(std::string name, const Expr& count, int64_t capacity);
inline int64_t capacity_of(const Expr& axis) { return axis.integer(); }

struct Statement;
using Block = std::vector<Statement>;

/// A run of `count` elements from `first`.
struct Prefetch {
  Expr first;
  int64_t count;
};

/// Writes a scalar, a tile or a tile-shaped part of a tensor.
struct Assign {
  enum class Kind : uint8_t {
    Map,  ///< target = value
    Sum,  ///< target = initial + the sum of value over `over`
    Max,  ///< target = the largest of initial and of value over `over`
    Dot,  ///< a Sum over one axis whose value is left * right, each a tile or a plain read
  };

  Expr target;
  Expr value;
  Kind kind = Kind::Map;
  Exprs over;
  Expr initial;
  /// For a Dot: a 16-bit type that its operands may be rounded to.
  std::optional<DType> operand_type;
  /// Set by a target: the axis along which it vectorises this statement, if any.
  Expr lanes;
  /// Set by a target: how many neighbours along the lanes are stored as one.
  int64_t run = 1;
  /// Set by a target: memory that is needed soon, to ask for while this statement runs.
  std::vector<Prefetch> prefetches;

  /// The axes that it runs over: the target's, then the reduced ones.
  Exprs axes() const;
};

struct Loop {
  Expr index;
  Expr begin;
  Expr end;
  int64_t step;
  Block body;
  /// The tile axis that spans one step, if steps are tiles.
  Expr axis;
  /// Whether the same steps are taken from the last to the first.
  bool backwards = false;
};

struct If {
  Expr condition;
  Block body;
};

/// Made by a target whose threads share a task.
struct Sync {
  enum class Kind : uint8_t {
    Barrier,      ///< each thread sees what the others have written
    Commit,       ///< closes a group of background copies
    AwaitCopies,  ///< at most `pending` groups are left unfinished, or no copy at all if that is unset
    AwaitDot,     ///< the background dot into `tile` has finished
  };

  Kind kind;
  std::optional<int64_t> pending;
  Expr tile;
};

struct Statement : std::variant<Assign, Loop, If, Sync> {
  using variant::variant;

  Assign* assign() { return std::get_if<Assign>(this); }
  const Assign* assign() const { return std::get_if<Assign>(this); }
  /// The nested block, or null.
  Block* body();
  const Block* body() const;
  /// The expressions that it holds itself, an assignment's target first.
  std::vector<Expr*> expressions();
  Exprs expressions() const;
};

/// Calls `each` on every statement, parents first.
void walk(Block& block, const std::function<void(Statement&)>& each);
void walk(const Block& block, const std::function<void(const Statement&)>& each);

using NameSet = std::set<std::string, std::less<>>;
/// The scalars, tiles and tensors that a statement reads or writes, its nested ones included.
NameSet reads_of(const Statement& statement);
NameSet writes_of(const Statement& statement);
bool overlap(const NameSet& a, const NameSet& b);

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
};

struct TileKernel {
  std::string name;
  /// Tasks are independent, and are best started in row-major order.
  std::vector<GridAxis> grid;
  /// Rows or Width.
  Lanes lanes = Lanes::Width;
  /// The axis of packed rows, and a number that divides its count.
  Expr row;
  int64_t row_multiple = 1;
  /// On a GPU, as in Schedule.
  int64_t warps = 1;
  int64_t stages = 1;
  /// Each tile, as a read at its own axes.
  Exprs tiles;
  Block body;
  Names names;

  /// Declares a tile, and gives a read of it.
  Expr declare(const std::string& hint, const Exprs& axes, Type type = Type::Real);
  /// The same for a value that is assigned once, which needs no storage if it has no axes.
  Expr declare_constant(const std::string& hint, const Exprs& axes, Type type);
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
};

struct Program {
  /// The signature and the checks.
  Algorithm algorithm;
  std::vector<Buffer> buffers;
  /// The run-time split count, if a kernel has one, and its value unless the caller gives another.
  Expr splits;
  int64_t default_splits = 1;
  /// They run one after another.
  std::vector<TileKernel> kernels;
  Names names;

  const Buffer* find(std::string_view name) const;
};

/// Throws if a name is used before it is set, a read has the wrong rank, or an axis is free where it may not
/// be.
void verify(const Program& program);

}  // namespace attnc
