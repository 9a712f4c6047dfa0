#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace gpusim {

/// PTX that is malformed, or that the interpreter does not model.
struct PtxError : std::runtime_error {
  PtxError(int line, const std::string& message)
      : std::runtime_error("PTX line " + std::to_string(line) + ": " + message) {}
};

struct Type {
  enum Kind : uint8_t { Predicate, Bits, Unsigned, Signed, Float, BFloat, E4M3, E5M2 };

  Kind kind;
  /// Of one element.
  int bits;
  /// 2 for the packed types, such as f16x2.
  int count = 1;

  bool is_integer() const { return kind == Bits || kind == Unsigned || kind == Signed; }
  bool is_real() const { return kind >= Float; }
  int bytes() const { return bits * count / 8; }
  bool operator==(const Type&) const = default;
};

constexpr Type kPredicate{Type::Predicate, 32};
constexpr Type kB32{Type::Bits, 32};
constexpr Type kF32{Type::Float, 32};
constexpr Type kF64{Type::Float, 64};

std::optional<Type> find_type(std::string_view name);

enum class Space : uint8_t { Generic, Global, Shared, Local, Param, Register };

/// Constant memory counts as global.
std::optional<Space> find_space(std::string_view name);

struct Operand {
  enum Kind : uint8_t {
    Name,     ///< %r1, or table+8
    Integer,  ///< -3
    Single,   ///< 0f3F800000
    Double,   ///< 0d3FF0000000000000
    Address,  ///< [%rd1+16], [16], or [%rd1, {%r1, %r2}]
    List,     ///< {%r1, %r2}, (param0, param1), or %r1|%p1
  };

  Kind kind;
  std::string name;
  /// A literal's bits, or the offset from the name.
  uint64_t value = 0;
  std::vector<Operand> items;
};

/// A register, parameter or array.
struct Variable {
  std::string name;
  int line;
  Space space;
  Type type;
  uint64_t bytes;
  uint64_t alignment;
  /// 10 for %r<10>, which declares %r0 to %r9.
  int numbered = 0;
  bool is_extern = false;
  std::vector<uint64_t> initial_elements;
};

struct Statement;

/// What a pair of braces holds.
struct Scope {
  std::vector<Variable> variables;
  std::vector<Statement> statements;
};

struct Statement {
  enum Kind : uint8_t { Operation, Label, Nested };

  Kind kind;
  int line;
  /// The opcode with its modifiers, or the label.
  std::string name;
  std::string guard;
  bool guard_negated = false;
  std::vector<Operand> operands;
  Scope scope;
};

struct Function {
  std::string name;
  bool is_entry;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  /// From .maxntid and .reqntid.
  int min_threads = 1;
  int max_threads = 1024;
  /// From .minnctapersm and .maxnreg.
  int min_blocks = 1;
  int max_registers = 256;
  Scope body;
};

struct Source {
  /// "sm_80", or "sm_90a".
  std::string target;
  std::vector<Variable> variables;
  /// Only those with a body.
  std::vector<Function> functions;
};

Source parse(std::string_view text);

/// "ld.global.f32" gives ld, global and f32.
std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace gpusim
