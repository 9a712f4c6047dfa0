#pragma once

#include <optional>

#include "attnc/codegen/algorithm/bind.h"
#include "attnc/dsl/slots.h"
#include "attnc/runtime/kernel.h"
#include "attnc/runtime/problem.h"

namespace attnc {

/// The calls that one specialisation serves, in a form that is quick to test and to turn into C arguments.
///
/// It never explains a mismatch. Problem::of() does that, or else finds that the call needs another
/// specialisation.
class Signature {
 public:
  /// Generalises `problem`, which `call` posed, to all values of its run-time dimensions and parameters.
  /// Only code for a GPU depends on alignment.
  Signature(const Problem& problem, const Call& call, bool tells_alignment);

  /// Whether it serves a call. If so, `dims` gets the run-time dimensions.
  bool matches(const Tensors& inputs, const Call& call, Symbols& dims) const;

  /// The caller's outputs, the inputs that are updated in place, and new tensors for the rest. With
  /// `allocate` off those have a shape but no memory.
  Tensors outputs(const Tensors& inputs, const Call& call, const Symbols& dims, bool allocate) const;

  /// Refuses an output or a workspace that shares memory with another tensor, unless the output is the very
  /// input that it may overwrite.
  void check_overlap(const Tensors& inputs, const Call& call) const;

  /// Whether the host can see one position twice among those to write to. check_domains() says more.
  bool repeats_a_slot(const Tensors& inputs) const;

  /// Where the tensors of its calls lie.
  Device device() const { return device_; }

  /// The kernel's argument struct, as 64-bit words.
  std::vector<int64_t> pack(const Tensors& inputs, const Tensors& outputs, const Options& options) const;

 private:
  /// What a tensor must be like, with all that the sizes do not decide worked out.
  struct Form {
    struct Side {
      Expr extent;
      /// The extent if it is a constant, and otherwise -1.
      int64_t fixed;
      Stride stride;
    };

    std::string name;
    DType dtype;
    std::vector<Side> sides;
    bool is_misaligned;
    /// For an input: whether the spec writes another algorithm for an axis of extent 1.
    bool may_broadcast;
    /// For an output: the input that it updates, or nothing.
    std::string updates;
    /// Whether its rows are whole chunks, if the code may depend on that.
    std::optional<bool> fills_chunks;
  };

  Tensor new_output(const std::string& name, DType dtype, Shape shape, const Call& call) const;
  bool fits(const Tensor& tensor, const Form& form, const Symbols& dims) const;
  bool fits_new_tensor(const Form& form) const;

  Algorithm algorithm_;
  std::vector<DimSource> sources_;
  std::vector<DistinctSlots> slots_;
  /// In the order of their names, as a call has them.
  std::vector<Form> inputs_;
  std::vector<Form> outputs_;
  Device device_;
  bool tells_alignment_;
  std::vector<std::string> call_options_;
};

}  // namespace attnc
