#pragma once

#include <functional>
#include <set>
#include <variant>

#include "attnc/codegen/tile/instructions.h"
#include "attnc/dsl/expr.h"

/// The statements of the tile IR.
///
/// They keep the language's expressions. An axis is now a position inside a tile, a Read of a tile is like a
/// Read of a tensor, and a scalar that is set once is a Symbol.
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

/// What the statements that write have in common. Each runs over all the axes of its target, which is a
/// scalar, a tile or a tile-shaped part of a tensor.
struct Assign {
  Expr target;
  Expr value;
  /// Set by a target: the axis along which it vectorises this statement, if any.
  Expr lanes;
  /// Set by a target: how many neighbours along the lanes are stored as one.
  int64_t run = 1;
  /// Set by a target: memory that is needed soon, to ask for while this statement runs.
  std::vector<Prefetch> prefetches;
};

/// Names a scalar, for the rest of its block.
struct Let : Assign {};

/// target = value, element by element.
struct Map : Assign {};

/// target = initial + the sum of value over `over`, or the like for a maximum.
struct Reduce : Assign {
  /// Op::Sum or Op::MaxOver.
  Op op = Op::Sum;
  Exprs over;
  /// Undefined if there is none.
  Expr initial;
  /// Set by a target: each thread keeps the sum of its own elements, and a later statement adds those up.
  bool is_partial = false;
};

/// A sum over one axis of left * right, each a tile or a plain read.
struct Dot : Reduce {
  /// The narrow type that each operand is multiplied in, after rounding if it is wider. Unset for reals.
  std::optional<DType> left_type;
  std::optional<DType> right_type;
  /// Set by a target: the matrix instruction that runs it. Null for plain multiply-adds.
  const Instruction* instruction = nullptr;

  const Expr& left() const { return value[0]; }
  const Expr& right() const { return value[1]; }
  bool is_narrow() const { return right_type.has_value(); }
  /// The same sum, to be computed as any other is.
  const Reduce& as_sum() const { return *this; }
};

/// Moves elements between a tensor and a tile as they are.
struct Copy : Assign {
  enum class Engine : uint8_t {
    Threads,  ///< loads and stores
    Async,    ///< each thread asks for some chunks, which arrive in the background
    Bulk,     ///< one thread asks for a whole box of the tensor
  };

  Engine engine = Engine::Threads;
  /// For a bulk copy: the tensor map that gives the box its shape, and its first element's coordinates there.
  std::string map;
  Exprs corner;
  /// Where this holds, a copy to a tensor adds to what is there.
  Expr adds = false;
  /// The ring whose barrier hears of the elements' arrival, if any.
  std::string ring;
};

/// target += value, for an integer in a tensor. The lanes of a scalar kernel take their turns in order.
struct Claim : Assign {
  /// Names what the target held before this lane's turn, for the rest of the block.
  Expr before;
};

/// Takes steps from a range. With a filter it takes only some of them. A list of steps is a range over the
/// list's entries, whose body starts by looking the entry up.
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
  /// The filter: a scalar condition on the index and on names from outside the loop, so that a step can be
  /// tested long before its turn.
  Expr where = true;

  /// The highest index in the range. It is below `begin` if the range is empty.
  Expr last() const;
};

struct While {
  Expr condition;
  Block body;
};

struct If {
  Expr condition;
  Block body;
};

/// Made by a target whose threads share a task.
struct Sync {
  enum class Kind : uint8_t {
    Barrier,      ///< each thread sees what the others have written
    Exchange,     ///< the same, but a dot in the background need not see it
    Meeting,      ///< each thread has finished the reads that it has made
    Commit,       ///< closes a group of background copies
    AwaitCopies,  ///< at most `pending` groups are left unfinished, or no copy at all if that is unset
    AwaitDot,     ///< the background dot into `subject` has finished, and `pending` later ones may go on
    AwaitReads,   ///< this thread's bulk copies to tensors have read their tiles
    AwaitWrites,  ///< they have also reached the tensors
    StartNext,    ///< the next kernel may start beside this one
    AwaitKernel,  ///< the kernel before has finished, and its writes can be seen
  };

  Kind kind;
  std::optional<int64_t> pending;
  Expr subject;
};

/// One side's move on a ring of buffers, which one role fills and another empties. Each role keeps its own
/// place in the ring.
struct Handover {
  enum class Kind : uint8_t {
    Acquire,  ///< the writer waits until its buffer is empty
    Commit,   ///< it marks the buffer full, and moves to the next
    Wait,     ///< the reader waits until its buffer is full
    Release,  ///< it marks the buffer empty, and moves to the next
    Skip,     ///< it moves to the next, and leaves this one to another reader
  };

  Kind kind;
  std::string ring;
};

/// Orders the additions of tasks that share some sums, so that the bits repeat. It says that this task has
/// added all its steps before `step`, and waits until every task of a lower rank has added that one too.
struct Turn {
  /// The name of a buffer with two words for each rank, and where these tasks' words start in it.
  Expr words;
  Expr first;
  Expr rank;
  /// Undefined when the task has finished.
  Expr step;
};

/// A region that only some of a block's warps run.
struct Role {
  std::string name;
  int64_t first_warp;
  int64_t warps;
  Block body;
  /// The registers that each of its threads keeps, if not as many as it starts with.
  int64_t registers = 0;
};

struct Statement
    : std::variant<Let, Map, Reduce, Dot, Copy, Claim, Loop, While, If, Sync, Handover, Turn, Role> {
  using variant::variant;

  /// This statement as a `Kind`, or null. A Dot is also a Reduce, and whatever writes is also an Assign.
  template <typename Kind>
  Kind* as() {
    return std::visit(
        []<typename Own>(Own& own) -> Kind* {
          if constexpr (std::is_base_of_v<Kind, Own>) return &own;
          return nullptr;
        },
        static_cast<variant&>(*this));
  }
  template <typename Kind>
  const Kind* as() const {
    return const_cast<Statement*>(this)->as<Kind>();
  }
  template <typename Kind>
  bool is() const {
    return as<Kind>() != nullptr;
  }

  Assign* assign();
  const Assign* assign() const;
  /// The nested block, or null.
  Block* body();
  const Block* body() const;
  /// The axes that it runs over: the target's, then the reduced ones.
  Exprs axes() const;
  /// The expressions that it holds itself, an assignment's target first.
  std::vector<Expr*> expressions();
  Exprs expressions() const;
};

/// The side of a copy that is not a tensor's, once tensors' reads have been flattened.
inline const Expr& tile_in(const Copy& copy) {
  return copy.target.op() == Op::Load ? copy.value : copy.target;
}

/// A Let if the target is a symbol, and otherwise a Map.
Statement assignment(const Expr& target, const Expr& value);

/// Calls `each` on every statement, parents first.
void walk(Block& block, const std::function<void(Statement&)>& each);
void walk(const Block& block, const std::function<void(const Statement&)>& each);

/// The same for the statements of one kind.
template <typename Kind, typename SomeBlock, typename Function>
void for_each(SomeBlock& block, const Function& each) {
  walk(block, [&](std::conditional_t<std::is_const_v<SomeBlock>, const Statement, Statement>& statement) {
    if (auto* found = statement.template as<Kind>()) each(*found);
  });
}

/// Whether a statement, or one nested in it, satisfies `matches`.
bool any_statement(const Statement& root, const std::function<bool(const Statement&)>& matches);

/// Applies `change` to every expression.
void rewrite_all(Block& block, const std::function<Expr(const Expr&)>& change);

/// Replaces each statement that has no body by those that `expand` appends to its second argument.
void expand_leaves(Block& block, const std::function<void(Statement, Block&)>& expand);

void append(Block& block, const Block& more);

/// `root`, with the value of each Let among `block`'s own statements in place of its name.
Expr inline_lets(const Expr& root, const Block& block);

using NameSet = std::set<std::string, std::less<>>;
/// The scalars, tiles and tensors that an expression reads.
NameSet names_in(const Expr& root);
/// Those that a statement reads or writes, its nested ones included.
NameSet reads_of(const Statement& statement);
NameSet writes_of(const Statement& statement);
bool overlap(const NameSet& a, const NameSet& b);

}  // namespace attnc
