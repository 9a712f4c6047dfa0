#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/tensor.h"

#pragma GCC visibility push(default)

/// The one header that a variant needs.
namespace attnc {

/// What is known of an input when a spec is built.
struct InputInfo {
  std::optional<DType> dtype;
  /// Only its rank, and which extents are 1, shape the algorithm. An unknown extent is -1.
  std::optional<Shape> shape;
};

/// Everything that a spec may decide on at compile time.
struct Config {
  /// Options, example dimensions, and `dtype`: the type of float inputs that are not described.
  Options options;
  std::map<std::string, InputInfo, std::less<>> inputs;
  /// Whether `inputs` lists them all, so that a missing one is a mistake.
  bool complete = false;
  /// Whether `inputs` may hold others too, which are for what is derived from the spec.
  bool has_others = false;
  /// The caller's choices. A spec never sees them, but `softmax` shapes what is derived from it.
  Schedule pinned;

  /// The configuration of a call with these tensors.
  static Config of(Options options, const Tensors& tensors);
};

/// The storage types that an input accepts. The first is the default, unless `dtype` is among them.
using DTypes = std::vector<DType>;
DTypes float_types();
DTypes index_types();

struct InputTraits {
  DTypes types = float_types();
  /// Lets the caller leave out leading axes and give others extent 1, as in NumPy.
  bool broadcast = false;
  Domain domain;
  /// A range for the random data of checks, where wilder values are legal but make a recurrence diverge.
  Domain examples;
};

/// A tensor that the caller gives. A read outside it gives zero.
class Input {
 public:
  Expr operator()(Exprs indices) const;
  template <std::convertible_to<Expr>... Indices>
  Expr operator()(const Indices&... indices) const {
    return (*this)(Exprs{indices...});
  }
  DType dtype() const { return decl_.dtype; }

 private:
  friend class Spec;
  Input(InputDecl decl, size_t rank) : decl_(std::move(decl)), rank_(rank) {}

  InputDecl decl_;
  /// The number of indices that the spec writes, before broadcasting drops any.
  size_t rank_;
};

/// The axis over run `run` of a tensor whose runs lie end to end, starting at `offsets`.
Axis ragged(const std::string& name, const Input& offsets, const Axis& run);

/// A tensor that the spec defines, once, by assignment: `out(b, i) = ...`.
class Func {
 public:
  /// An element: read it as an expression, or assign to it.
  class Element : public Expr {
   public:
    Element(const Element&) = default;
    void operator=(const Expr& value) const;     // NOLINT(misc-unconventional-assign-operator): a definition
    void operator=(const Element& value) const;  // NOLINT(misc-unconventional-assign-operator)

   private:
    friend class Func;
    Element(const Func& func, Exprs indices);

    std::shared_ptr<Algorithm> algorithm_;
    std::shared_ptr<FuncDecl> decl_;
  };

  Element operator()(Exprs indices) const { return {*this, std::move(indices)}; }
  template <std::convertible_to<Expr>... Indices>
  Element operator()(const Indices&... indices) const {
    return (*this)(Exprs{indices...});
  }

  /// Sets the value of the elements that the definition does not reach. The default is 0.
  const Func& pad(double value) const;
  /// Makes schedule choices for the stage that computes this func.
  const Func& schedule(const Schedule& choices) const;
  /// Makes an output the next value of an input, which may be absent. A caller may then give one tensor as
  /// both.
  const Func& overwrites(const std::string& input) const;
  /// Keeps an intermediate func in memory, or recomputes it wherever it is read.
  const Func& store() const;
  const Func& recompute() const;

 private:
  friend class Spec;
  friend class Scan;
  Func(std::shared_ptr<Algorithm> algorithm, FuncDecl decl);
  /// The declaration: this handle's own until the func is defined, and the algorithm's from then on.
  FuncDecl& decl() const;
  const Func& place(Placement placement) const;

  std::shared_ptr<Algorithm> algorithm_;
  std::shared_ptr<FuncDecl> decl_;
};

/// A state that is carried along an axis of time.
///
///     const Scan level = s.scan("level", t, {c});
///     level.update(0.9 * level.before(c) + x(t, c));
///     out(t, c) = level.after(c);
class Scan {
 public:
  /// An element before this step, after it, and after the last one.
  Expr before(Exprs indices) const { return at(time_ - 1, std::move(indices)); }
  Expr after(Exprs indices) const { return at(time_, std::move(indices)); }
  Expr last(Exprs indices) const { return at(time_.extent() - 1, std::move(indices)); }
  template <std::convertible_to<Expr>... Indices>
  Expr before(const Indices&... indices) const {
    return before(Exprs{indices...});
  }
  template <std::convertible_to<Expr>... Indices>
  Expr after(const Indices&... indices) const {
    return after(Exprs{indices...});
  }
  template <std::convertible_to<Expr>... Indices>
  Expr last(const Indices&... indices) const {
    return last(Exprs{indices...});
  }

  /// Defines the element at the scan's own axes after a step, from any elements before it.
  void update(const Expr& value) const;
  const Scan& schedule(const Schedule& choices) const;

 private:
  friend class Spec;
  Scan(Func func, Expr time, Exprs axes)
      : func_(std::move(func)), time_(std::move(time)), axes_(std::move(axes)) {}
  Expr at(const Expr& time, Exprs indices) const;

  Func func_;
  Expr time_;
  Exprs axes_;
};

/// Builds one algorithm for one Config. In a shape, an axis stands for its extent.
class Spec {
 public:
  Spec(const std::string& name, Config config);

  /// A dimension known at run time, or at compile time. `example` serves where there are no tensors.
  Expr dim(const std::string& name, const Expr& example);
  Expr comptime(const std::string& name, const Expr& example);
  /// The value that an option gives a dimension, if one does. The dimension may be declared later.
  std::optional<int64_t> given_dim(const std::string& name) const;

  /// A compile-time switch, off by default.
  bool flag(const std::string& name);
  /// A compile-time choice. The first is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& choices);
  /// A run-time number, of the same type as `fallback`.
  Expr param(const std::string& name, const Expr& fallback);
  /// A run-time number that is compiled in only if it is given.
  std::optional<Expr> optional_param(const std::string& name, Type type);

  /// The rank of an input, or `fallback` if the Config does not say.
  size_t rank_of(const std::string& input, size_t fallback) const;
  /// Whether the caller gives an input, for a spec that has several forms.
  bool has(const std::string& input) const { return config_.inputs.contains(input); }
  Input input(const std::string& name, const Exprs& shape, const InputTraits& traits = {});
  std::optional<Input> optional_input(const std::string& name, const Exprs& shape,
                                      const InputTraits& traits = {});

  Func output(const std::string& name, DType dtype, const Exprs& shape);
  /// An output that is `input` itself, changed at the elements that its definition reaches. An i8 or fp8
  /// element is rounded to the nearest, and saturates. Reads of `input` give its old values, and a spec reads
  /// either those or the new ones.
  Func update(const std::string& name, const Input& input);
  /// An intermediate real tensor.
  Func func(const std::string& name, const Exprs& shape);
  /// One that may be rounded to `dtype` if it is stored. A 16-bit type lets it feed matrix instructions.
  Func func(const std::string& name, DType dtype, const Exprs& shape);

  /// A state over `axes`, which holds `initial` before the first step along `time`.
  Scan scan(const std::string& name, const Axis& time, const Exprs& axes, const Expr& initial = 0.0);

  /// Refuses calls whose dimensions and parameters break `condition`.
  void require(const Expr& condition, std::string message);

  /// The algorithm. Refuses options and inputs that the spec never asked about, and missing inputs.
  Algorithm finish() const;

 private:
  void claim(std::string_view kind, const std::string& name);
  const Option* given(std::string_view option) const;
  Expr declare_dim(const std::string& name, Expr example, bool comptime);
  DType type_of(const std::string& input, const DTypes& accepted) const;
  Func declare_func(const std::string& name, Placement placement, DType dtype, const Exprs& shape);

  Config config_;
  std::shared_ptr<Algorithm> algorithm_;
  std::vector<std::string> names_;
  std::vector<std::string> declared_funcs_;
};

/// A kind of attention: a name, and the function that writes its spec.
struct Variant {
  std::string name;
  std::string summary;
  std::function<void(Spec&)> define;
  /// In place of that, for a variant that comes from a file or from another variant.
  std::function<Algorithm(Config)> derive;

  Algorithm instantiate(Config config) const;
};

}  // namespace attnc

/// Ends a file that attnc takes as a SPEC, and names its `void function(Spec&)`. Compiled into a program, the
/// same file only defines the function.
#ifdef ATTNC_LOADING_SPEC
#define ATTNC_SPEC(function)                                                                    \
  extern "C" void attnc_spec(attnc::Variant* variant) { *variant = {#function, "", function}; } \
  static_assert(true)
#else
#define ATTNC_SPEC(function) static_assert(std::invocable<decltype(&(function)), attnc::Spec&>)
#endif

#pragma GCC visibility pop
