#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "attnc/dsl/dtype.h"
#include "attnc/dsl/expr.h"
#include "attnc/dsl/schedule.h"

#pragma GCC visibility push(default)

/// A spec as plain data: what `Spec` builds, and what the reference and the compiler read.
namespace attnc {

struct DimDecl {
  std::string name;
  /// Whether kernels have it as a constant.
  bool comptime = false;
  /// Its value where no tensor says otherwise. It may use earlier dimensions.
  Expr example;
  /// Whether an option set the example, in which case tensors must agree with it.
  bool given = false;
};

/// A number that is passed at run time.
struct ParamDecl {
  std::string name;
  Type type = Type::Real;
  /// The option's value, or the spec's default, which may use comptime dimensions.
  Expr value;
};

/// An option's value as a constant of a parameter's type. Integers are limited to ±2^53, which no axis
/// reaches.
Expr param_value(std::string_view name, Type type, const Option& option);

/// The values that an input may hold. It drives argument checks, proofs that reads are in range, and test
/// data.
struct Domain {
  enum class Kind : uint8_t { Any, Range, Length, Index, Offsets, Slots };

  Kind kind = Kind::Any;
  /// Inclusive limits, in terms of dimensions.
  Expr low;
  Expr high;
  /// If given, one axis for each of the input's, and the positions that are checked.
  Exprs axes;
  Expr where = true;

  /// Any value from `low` to `high`.
  static Domain range(const Expr& low, const Expr& high);
  /// A count from 0 to `most`.
  static Domain length(const Expr& most);
  /// A position on an axis of this extent.
  static Domain index(const Expr& extent);
  /// Starts at 0, never falls, and ends at or before `total`.
  static Domain offsets(const Expr& total);
  /// A position to write to on an axis of this extent, or -1 for none. The caller gives no position twice.
  static Domain slots(const Expr& extent);

  /// Exempts the entries at which `used` fails. The spec promises that no result depends on them.
  Domain only(Exprs at, Expr used) const;
};

struct InputDecl {
  std::string name;
  DType dtype = DType::F32;
  Exprs shape;
  Domain domain;
  /// Whether an axis could also have been given with extent 1, or left out in front.
  bool broadcast = false;
  /// Where random data for checks lies, if the domain is open. Calls are not held to it.
  Domain examples;
};

enum class Placement : uint8_t {
  Output,
  Auto,  ///< stored or inlined, whichever costs less
  Stored,
  Inlined,
  Scan,  ///< never stored: its first index is a time, and each step is made from the one before
  // Made by the compiler only. Starts and Sorted sort the values of their last index, and `value` is the key
  // of each. Those with a negative key are left out.
  Operand,  ///< stored, but so cheap that a backward pass computes it again instead of having it saved
  Starts,   ///< element n is the number of them whose key is below n
  Sorted,   ///< holds them in the order of their keys, and the earliest first among equal keys
  Local,    ///< computed for one step of the scan that reads it, and kept in a tile
};

/// `name(indices) = value`, for every value of the axes in `indices`. No element is defined twice.
struct FuncDecl {
  std::string name;
  Placement placement = Placement::Auto;
  DType dtype = DType::F32;
  Exprs shape;
  Exprs indices;
  Expr value;
  /// The value of the elements that the definition does not reach.
  double padding = 0;
  Schedule schedule;
  /// For an output: the input that it replaces, which may be absent. If their types agree, the two may be the
  /// very same tensor.
  std::string overwrites;
  /// Whether the two always are, so that the elements which the definition does not reach keep their values.
  bool in_place = false;
  /// For a scan: its value at the time -1. `value` reads the scan itself, one step earlier.
  Expr initial;
  /// Whether it belongs to a backward pass.
  bool is_backward = false;
  /// For a func of integers: the values that it holds.
  Domain domain;
  /// Whether the elements that the definition does not reach must be written. The compiler spares its own
  /// funcs that, where it never reads them.
  bool is_padded = true;

  /// Whether its elements come from sorting its values.
  bool sorts() const { return placement == Placement::Starts || placement == Placement::Sorted; }
  /// Whether the definition plainly reaches every element: each index is its own full-length axis.
  bool is_total() const;
  /// The element that the definition writes.
  Expr element() const;
  /// Whether the definition reads the tensor `other`.
  bool reads(std::string_view other) const;
};

/// A condition on dimensions and parameters, and what to tell a caller who breaks it.
struct Requirement {
  Expr condition;
  std::string message;
};

/// The part of a training step that an algorithm computes.
enum class Pass : uint8_t {
  Both,
  Forward,   ///< the outputs, and what the backward pass needs
  Backward,  ///< the gradients, from what the forward pass gave
};

struct Derivation;

struct Algorithm {
  std::string name;
  std::vector<DimDecl> dims;
  std::vector<ParamDecl> params;
  std::vector<InputDecl> inputs;
  /// Each reads only inputs and earlier funcs.
  std::vector<FuncDecl> funcs;
  std::vector<Requirement> requirements;
  /// Every option that the spec asked about, with the value in force: empty text for an absent one.
  Options options;
  /// The inputs that the spec can do without, given or not.
  std::vector<std::string> optional_inputs;
  /// Null unless the compiler has derived it from a spec's own algorithm.
  std::shared_ptr<const Derivation> derivation;

  /// The type of every real expression: f64 if an output is f64, otherwise f32.
  DType real_type() const;
  /// The input whose type the option `dtype` names: the first that holds neither indices nor booleans, or
  /// else the first. Null if there are no inputs.
  const InputDecl* lead_input() const;
  std::vector<const FuncDecl*> outputs() const;
  // Each gives null for an unknown name.
  const InputDecl* find_input(std::string_view wanted) const;
  const FuncDecl* find_func(std::string_view wanted) const;
  /// The domain of an input or a func.
  const Domain* find_domain(std::string_view wanted) const;

  /// A copy in which `change` has been applied to every expression.
  Algorithm map(const std::function<Expr(const Expr&)>& change) const;
};

struct Derivation {
  Algorithm original;
  Pass pass;
  /// The inputs that get a gradient, and the outputs that bring one. Each is in the order of declaration.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Weights softmax;
};

/// The name of a tensor's gradient, and that of the values which it is added to.
inline std::string gradient_name(const std::string& tensor) { return "grad_" + tensor; }
inline std::string prior_name(const std::string& tensor) { return "prior_" + gradient_name(tensor); }

}  // namespace attnc

#pragma GCC visibility pop
