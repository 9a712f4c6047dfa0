#pragma once

#include "attnc/codegen/cuda/block.h"
#include "attnc/codegen/cuda/emit.h"
#include "attnc/codegen/emit/c_printer.h"

namespace attnc::cuda {

/// Prints expressions as one thread computes them, and notes which of the kernel's arguments they use.
class ThreadPrinter final : public CPrinter {
 public:
  ThreadPrinter(const Program& program, const BlockKernel& kernel)
      : CPrinter(program.algorithm.real_type()), program_(program), kernel_(kernel) {}

  /// A scalar or an element, to be assigned to. A tensor's guard is left out.
  std::string place(const Expr& access);
  /// What a Load gives, in the tensor's own type.
  std::string element(const Expr& load);
  /// The statement that writes `value`, which is of the type that `target` is stored in.
  std::string store(const Expr& target, const std::string& value);
  /// The shared tile that an access goes to, with the copy picked.
  std::string tile(const Expr& access);

  /// `value`, converted to the type that `target` is stored in.
  std::string stored(const Expr& target, const Expr& value);

  NameSet& used() { return used_; }
  bool has_used(const Expr& e) const { return used_.contains(e.name()); }
  /// Writes the kernel `name` around a body that this has printed, and says how to start it.
  Launch wrap(Writer& out, const std::string& name, const std::string& body,
              std::vector<Parameter> extra = {});

 private:
  Code code(const Expr& e) override;
  Code load(const Expr& e) override;
  Code function(const Expr& e) override;
  std::string declare(const Parameter& parameter) const;

  const Program& program_;
  const BlockKernel& kernel_;
  NameSet used_;
};

}  // namespace attnc::cuda
