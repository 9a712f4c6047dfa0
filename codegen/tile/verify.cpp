#include <algorithm>

#include "attnc/codegen/tile/ir.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

class Verifier {
 public:
  Verifier(const Program& program, const TileKernel& kernel) : program_(program), kernel_(kernel) {}

  void check(const Block& block, NameSet known) const {
    for (const Statement& statement : block) {
      const Assign* assign = statement.assign();
      for (const Expr& e : statement.expressions()) check(e, assign != nullptr ? assign->axes() : Exprs{});
      if (assign != nullptr) {
        check(*assign);
        require_known(reads_of(statement), known);
        known.insert(assign->target.name());
        continue;
      }
      for (const Expr& e : statement.expressions()) require_known(reads_of(If{e}), known);
      NameSet inner = known;
      if (const auto* loop = std::get_if<Loop>(&statement)) inner.insert(loop->index.name());
      check(*statement.body(), std::move(inner));
    }
  }

 private:
  void require(bool holds, std::string_view problem, std::string_view subject) const {
    if (!holds) internal_error(fmt::format("in the kernel '{}', {}: {}", kernel_.name, problem, subject));
  }

  void require_known(const NameSet& read, const NameSet& known) const {
    for (const std::string& name : read)
      require(known.contains(name), "a name is read before it is set", name);
  }

  void check(const Expr& root, const Exprs& axes) const {
    for (const Expr& axis : root.free_axes())
      require(contains(axes, axis), "an axis is unbound", axis.name());
    visit(root, [&](const Expr& e) {
      require(e.op() < Op::Sum || e.op() > Op::SoftmaxWeight, "a reduction is left", notation(e.op()).text);
      if (e.op() != Op::Read) return true;
      const Buffer* buffer = program_.find(e.name());
      const auto tile = std::ranges::find(kernel_.tiles, e.name(), &Expr::name);
      require(buffer != nullptr || tile != kernel_.tiles.end(), "a tile is not declared", e.name());
      const size_t rank = buffer != nullptr ? buffer->shape.size() : tile->operands().size();
      require(e.operands().size() == rank, "a read has the wrong rank", e.name());
      return true;
    });
  }

  void check(const Assign& assign) const {
    const std::string& name = assign.target.name();
    const Buffer* buffer = program_.find(name);
    require(buffer == nullptr || buffer->role != Buffer::Role::Input, "an input is written", name);
    require(assign.target.type() == assign.value.type(), "a value has the wrong type", name);
    require((assign.kind == Assign::Kind::Map) == assign.over.empty(), "the reduced axes do not fit the kind",
            name);
    require(assign.kind != Assign::Kind::Dot || (assign.value.op() == Op::Mul && assign.over.size() == 1),
            "a dot is not one product over one axis", name);
  }

  const Program& program_;
  const TileKernel& kernel_;
};

}  // namespace

void verify(const Program& program) {
  NameSet known;
  for (const DimDecl& dim : program.algorithm.dims) known.insert(dim.name);
  for (const ParamDecl& param : program.algorithm.params) known.insert(param.name);
  for (const InputDecl& input : program.algorithm.inputs) known.insert(input.name);
  if (program.splits.defined()) known.insert(program.splits.name());
  for (const TileKernel& kernel : program.kernels) {
    NameSet in_task = known;
    for (const GridAxis& axis : kernel.grid) in_task.insert(axis.index.name());
    Verifier(program, kernel).check(kernel.body, in_task);
    for (const Statement& statement : kernel.body) {
      for (const std::string& name : writes_of(statement)) {
        if (program.find(name) != nullptr) known.insert(name);
      }
    }
  }
}

}  // namespace attnc
