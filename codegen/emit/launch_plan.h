#pragma once

#include "attnc/codegen/emit/workspace.h"

/// All that the host does between a call's argument checks and its kernels, as expressions of the dimensions,
/// the parameters, the strides and the split count. The JIT evaluates them and `gen` prints them.
namespace attnc {

/// One argument of a GPU's kernel.
struct Parameter {
  enum class Kind : uint8_t {
    Address,    ///< a pointer to the buffer `name`
    Stride,     ///< an int64_t: the stride of the buffer `name` on `axis`
    Integer,    ///< an int64_t: the dimension, parameter, split count or slab `name`
    Real,       ///< the parameter `name`, in the algorithm's real type
    Status,     ///< attnc_context::status
    TensorMap,  ///< the launch's tensor map `name`, by value
  };

  Kind kind;
  std::string name;
  size_t axis = 0;
};

/// Describes a buffer to the copy engine of a Hopper GPU, which then moves one box of it at a time and fills
/// what lies outside with zeros. It has one to five axes, the innermost first.
///
/// It is encoded at each call. If an extent is 0 it is left blank, and the kernel may not copy through it.
struct TensorMap {
  std::string name;
  /// Its rows are aligned, and its elements have the map's type.
  std::string buffer;
  Exprs extents;
  /// In elements. The first is 1, and that of an axis with a single position is ignored.
  Exprs strides;
  std::vector<int64_t> box;
  /// 0, 32, 64 or 128.
  int64_t swizzle_bytes = 0;
  /// Where its first position lies, in elements from the buffer's. That may be outside, if nothing is copied
  /// there.
  Expr origin = 0;
};

/// The driver's numbers for a map's element type and for its swizzle.
int tensor_map_type(DType dtype);
int tensor_map_swizzle(const TensorMap& map);
/// The strides that the driver takes: in bytes, and without the first.
Exprs byte_strides(const TensorMap& map, DType dtype);
/// Its origin, in bytes.
Expr byte_origin(const TensorMap& map, DType dtype);

/// How to start one kernel on a GPU.
struct Launch {
  /// Its unmangled symbol.
  std::string name;
  /// The size of its one-axis grid, which never depends on what a tensor holds. With 0 or less, the launch is
  /// left out.
  Expr blocks;
  int threads;
  /// Dynamic shared memory.
  int64_t shared_bytes;
  std::vector<Parameter> parameters;
  std::vector<TensorMap> tensor_maps;
  /// Whether it may start while the launch just before it still runs. It then waits for that one itself.
  bool overlaps = false;
  /// As in TileKernel.
  Expr slabs;
};

/// Kernels that run once for each slab, from the `first` to the `last`. Program::slab counts the slabs.
struct SlabLoop {
  size_t first;
  size_t last;
  Expr slabs;
};

/// Something that a call must keep to, for the plan to be able to run it.
struct Limit {
  Expr holds;
  /// What a generated kernel returns otherwise, as C.
  std::string status;
  /// What the JIT says otherwise. A `{}` in it stands for `amount`.
  std::string complaint;
  Expr amount = 0;
};

struct LaunchPlan {
  /// They are checked first, so a call that is refused has written nothing.
  std::vector<Limit> limits;
  WorkspaceLayout workspace;
  /// They go in order on one stream. A CPU's kernels are plain calls, and have none.
  std::vector<Launch> launches;
  std::vector<SlabLoop> loops;

  /// The loop that holds the n-th kernel, or null.
  const SlabLoop* loop_at(size_t n) const;
};

/// The plan for kernels that run one after another, given the buffers that each one touches, and its slabs.
LaunchPlan plan_calls(const Program& program, std::vector<NameSet> uses, const Exprs& slabs);
/// The same for a GPU's kernels.
LaunchPlan plan_launches(const Program& program, std::vector<Launch> launches);

}  // namespace attnc
