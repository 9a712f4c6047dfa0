#include "attnc/codegen/tile/verify.h"

#include <algorithm>
#include <utility>

#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

class Verifier {
 public:
  Verifier(const Program& program, const TileKernel& kernel) : program_(program), kernel_(kernel) {}

  void check(NameSet known) const {
    for (const DimDecl& dim : program_.algorithm.dims) known.insert(dim.name);
    for (const ParamDecl& param : program_.algorithm.params) known.insert(param.name);
    if (program_.splits.defined()) known.insert(program_.splits.name());
    if (kernel_.slabs.defined()) {
      known.insert(program_.slab.name());
      // It may read what it has left for the slab before.
      Touched own;
      own.add(kernel_, program_);
      known.merge(own.written);
    }
    for (const Buffer& buffer : program_.buffers)
      known.insert(buffer.stride_names.begin(), buffer.stride_names.end());
    for (const GridAxis& axis : kernel_.grid) known.insert(axis.index.name());
    if (kernel_.lane.defined()) known.insert(kernel_.lane.name());
    check(kernel_.body, known);
  }

 private:
  /// Adds the tiles that the block may write to `known`.
  void check(const Block& block, NameSet& known) const {
    for (const Statement& statement : block) {
      Exprs axes = statement.axes();
      // A prefetch runs over axes of its own.
      for (const Prefetch& prefetch :
           statement.is<Assign>() ? statement.assign()->prefetches : std::vector<Prefetch>{})
        axes = unite(axes, prefetch.first.free_axes());
      for (const Expr& e : statement.expressions()) check(e, axes);
      if (const Assign* assign = statement.assign()) {
        check_form(statement, *assign);
        require_known(reads_of(statement), known);
        known.insert(assign->target.name());
        if (const auto* claim = statement.as<Claim>()) known.insert(claim->before.name());
      } else if (const Block* body = statement.body()) {
        NameSet inner = known;
        if (const auto* loop = statement.as<Loop>()) inner.insert(loop->index.name());
        // Roles run side by side, so one may read what a later one leaves in shared memory.
        for (const std::string& name : statement.is<Role>() ? writes_of(If{true, kernel_.body}) : NameSet{}) {
          if (const Tile* tile = kernel_.find(name); tile != nullptr && tile->space == Space::Shared)
            inner.insert(name);
        }
        for (const Expr& e : statement.expressions()) require_known(names_in(e), inner);
        check(*body, inner);
        for (const std::string& name : writes_of(statement)) {
          if (kernel_.find(name) != nullptr || program_.find(name) != nullptr) known.insert(name);
        }
      }
    }
  }

  void require(bool holds, std::string_view problem, std::string_view subject) const {
    if (!holds) internal_error(fmt::format("in the kernel '{}', {}: {}", kernel_.name, problem, subject));
  }

  void require_known(const NameSet& read, const NameSet& known) const {
    for (const std::string& name : read)
      require(known.contains(name), "a name is read before it is set", name);
  }

  /// A target may pad an axis in a tile's declaration and not in a loop over it, so axes go by their names.
  void check(const Expr& root, const Exprs& axes) const {
    for (const Expr& axis : root.free_axes())
      require(std::ranges::find(axes, axis.name(), &Expr::name) != axes.end(), "an axis is unbound",
              axis.name());
    visit(root, [&](const Expr& e) {
      require(e.op() < Op::Sum || e.op() > Op::SoftmaxWeight, "a reduction is left", notation(e.op()).text);
      const Buffer* buffer = e.op() == Op::Read || e.op() == Op::Load ? program_.find(e.name()) : nullptr;
      if (e.op() == Op::Load) require(buffer != nullptr, "a load is not of a tensor", e.name());
      if (e.op() != Op::Read) return true;
      const Tile* tile = kernel_.find(e.name());
      require(buffer != nullptr || tile != nullptr, "a tile is not declared", e.name());
      const size_t rank =
          buffer != nullptr ? buffer->shape.size() : tile->axes().size() + (tile->buffers > 1 ? 1 : 0);
      require(e.operands().size() == rank, "a read has the wrong rank", e.name());
      return true;
    });
  }

  void check_form(const Statement& statement, const Assign& assign) const {
    const std::string& name = assign.target.name();
    const Buffer* buffer = program_.find(name);
    require(buffer == nullptr || buffer->role != Buffer::Role::Input, "an input is written", name);
    require(assign.target.type() == assign.value.type(), "a value has the wrong type", name);
    if (const auto* reduction = statement.as<Reduce>()) {
      require(!reduction->over.empty(), "a reduction has no axis", name);
      require(!statement.is<Dot>() || (assign.value.op() == Op::Mul && reduction->over.size() == 1),
              "a dot is not one product over one axis", name);
      return;
    }
    require(statement.is<Let>() == (assign.target.op() == Op::Symbol), "only a let sets a symbol", name);
    if (const auto* copy = statement.as<Copy>()) {
      require(kernel_.is_tile(copy->target) != kernel_.is_tile(copy->value),
              "a copy is not between a tile and a tensor", name);
      require((copy->engine == Copy::Engine::Bulk) != copy->map.empty(), "only a bulk copy has a box", name);
    }
  }

  const Program& program_;
  const TileKernel& kernel_;
};

}  // namespace

void verify(const TileKernel& kernel, const Program& program, NameSet given) {
  for (const Buffer& buffer : program.buffers) given.insert(buffer.name);
  Verifier(program, kernel).check(std::move(given));
}

void verify(const Program& program) {
  NameSet known;
  for (const InputDecl& input : program.algorithm.inputs) known.insert(input.name);
  for (const TileKernel& kernel : program.kernels) {
    Verifier(program, kernel).check(known);
    for_each<Assign>(kernel.body, [&](const Assign& assign) {
      if (program.find(assign.target.name()) != nullptr) known.insert(assign.target.name());
    });
  }
}

}  // namespace attnc
