#pragma once

#include "attnc/codegen/cuda/block.h"

/// The passes that take a tile kernel to one that a block of threads can run as it stands, in their order.
namespace attnc::cuda {

/// Where the results have 16 bits, uses quicker forms of the costliest functions.
void approximate_functions(BlockKernel& kernel, const Program& program);

/// Gives a name to each tensor read that is the same all along a row, so that it can leave its loop.
void name_reads(BlockKernel& kernel, const Program& program);

/// In the kernel that runs beside the index checks, has each task leave at once if they will overwrite its
/// outputs.
void skip_faulty_tasks(BlockKernel& kernel, const Program& program);

/// Lays the tasks along one grid axis, whose size depends on shapes alone. A block with no task leaves at
/// once. Within a section of heads, the longest tasks of them all come first.
void flatten_grid(BlockKernel& kernel);

/// Clamps each offset, length and index that `root` reads into its domain, which the host cannot check. The
/// proofs that accesses are in range then hold, whatever the tensors contain.
Expr confine_indices(const Expr& root, const Algorithm& algorithm);
void confine_all_indices(BlockKernel& kernel, const Program& program);

/// For operands too wide for shared memory: turns dots into sums that read them where they are.
void read_in_place(BlockKernel& kernel);

/// Chooses the grid of threads, each statement's lanes, each dot's instruction, and the tiles that must be in
/// shared memory.
void place_tiles(BlockKernel& kernel, const Program& program);

/// The one map that writes a tile, if only dots of one operand type read that tile. It can be kept as they
/// want it.
const Map* private_definition(const Expr& tile, std::optional<DType> operand_type, const Block& body);
/// The statements that use a tile, and whether the last to write it sets it to zero.
int count_mentions(const Block& block, const std::string& tile);
bool is_cleared(const Expr& tile, const Block& before);
/// Drops tiles that nothing reads, and the statements that write them.
void remove_tiles(BlockKernel& kernel, const NameSet& tiles);
/// Whether `value` along `columns` is the start of what `map` writes, and needs no padding, which would not
/// be zero there.
bool is_start_of(const Expr& value, const Expr& columns, const Map& map, const BlockKernel& kernel);

/// Lets the dots of a few rows take a right operand of bytes or nibbles as it is, and widen it in registers.
/// Its scales multiply the results or the left operand. If the dot runs in f16, the rows of that operand are
/// first brought into its range.
void multiply_bytes(BlockKernel& kernel, const Program& program);

/// Where one converted operand is the first columns of another, as a latent value is of its key, has both
/// dots read the wider one.
void share_conversions(BlockKernel& kernel);

/// Where a tile of scores reads a table by the distance from query to key, copies each diagonal's entry to
/// shared memory once. That copy is pipelined like any other.
void stage_diagonals(BlockKernel& kernel, const Program& program);

/// Where a step's scores read a rectangle of a tensor, as they do a bias or a mask, copies it to shared
/// memory. Rows that read the same elements share them there.
void stage_biases(BlockKernel& kernel, const Program& program);

/// Puts the operands of dots where they can be read. The dots that are left are those for matrix
/// instructions. The others become sums over shared memory, which a thread adds up for a block of registers
/// at a time.
void stage_operands(BlockKernel& kernel, const Program& program);

/// Has a warpgroup multiply a softmax's weights by fp8 values in f16, to which one instruction widens two of
/// them. With Strategy::has_fp8_weights it does so in fp8, and the values are only turned over.
void narrow_weights(BlockKernel& kernel);

/// Where a tile of scores reads an integer or a condition for each row or for each key, such as a document's
/// id, has each thread load that once. The compiler would repeat a guarded load for every score.
void share_look_ups(BlockKernel& kernel, const Program& program);

/// In a kernel of plain maps and sums, which the memory bounds, has each thread load whole chunks into
/// registers.
void widen_loads(BlockKernel& kernel, const Program& program);

/// Sets the `run` of each statement that can store several aligned neighbours at once, and the engine of each
/// copy.
void widen_stores(BlockKernel& kernel, const Program& program);

/// Pads each axis to a constant that its threads divide, and flattens tensor accesses. Maps then run over the
/// padding too, where a load gives zero and a store to a tensor is dropped.
void pad_axes(BlockKernel& kernel, const Program& program);

/// Keeps padding out of reductions and dots. It follows what each tile's padding holds, so a softmax sets its
/// scores to -inf once, in the last step, and its weights are then known to be zero.
void mask_padding(BlockKernel& kernel);

/// With roles: makes a bulk copy of each copy whose tile is a box of its tensor, or a few boxes, as in a
/// paged cache. A 16-bit result that is such a box gets a tile in shared memory to leave from.
void describe_boxes(BlockKernel& kernel, const Program& program);

/// Lets each thread keep its own part of a row sum all through a loop, and adds the parts up after it.
void defer_lane_sums(BlockKernel& kernel);

/// Splits each reduction that crosses warps in two: within each warp, then over their results in shared
/// memory.
void join_warps(BlockKernel& kernel, const Program& program);

/// Rounds each left operand that is in registers into fragments, by a statement of its own. One that
/// warpgroups hand each other in shared memory is loaded into fragments likewise.
void round_operands(BlockKernel& kernel);

/// Gives the value that a dot adds to a statement of its own, which leaves the dot only its instructions.
void separate_initials(BlockKernel& kernel);

/// With roles: has each block stay, and draw tasks from a counter in the grid's order until none is left.
void draw_tasks(BlockKernel& kernel);

/// With roles: moves the last dot of each step into the next step, where it runs beside that one's softmax.
///
///     for j: scores(j); weights(j); sums(j)
///
/// becomes
///
///     scores(first); weights(first)
///     for the other j: scores(j); sums(previous j); weights(j)
///     sums(last)
void overlap_steps(BlockKernel& kernel);

/// Waits for each dot that runs in the background, as late as it can.
void await_dots(BlockKernel& kernel);

/// With roles: gives a ring of buffers to each tile that one role will write and another read, and puts the
/// ring's four moves around those accesses.
void make_rings(BlockKernel& kernel);

/// Splits the kernel into the parts that Part lists, which all walk the same tasks and steps.
/// It clears Strategy::has_roles if only the consumers could tell which steps those are.
void assign_roles(BlockKernel& kernel);

/// With roles: keeps the wait for a dot behind the arithmetic that should overlap it. ptxas would move it up,
/// to the start of its basic block. A second wait for the dot's operand passes at once, and starts a new
/// block.
void pin_waits(BlockKernel& kernel);

/// With roles: gives each of the consumers' loops an inner one for the runs of steps that need no mask.
void peel_masks(BlockKernel& kernel);

/// Without roles: has each loop start its copies `stages` - 1 steps early, into as many more buffers.
void pipeline_copies(BlockKernel& kernel);

/// Waits and synchronises wherever one thread may touch shared memory that another has touched.
void insert_barriers(BlockKernel& kernel);

/// Lets a merge start while the kernel that it merges still runs, and has it wait before it needs the
/// results.
void overlap_merges(BlockKernel& kernel, const Program& program);
/// The buffers that `kernel` waits for in that way, and whether a prepared kernel does.
NameSet handed_over(const TileKernel& kernel, const Program& program, const Arch& arch);
bool awaits_kernel(const BlockKernel& kernel);

}  // namespace attnc::cuda
