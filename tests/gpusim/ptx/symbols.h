#pragma once

#include <deque>
#include <unordered_map>

#include "ptx/kernel.h"

namespace gpusim {

/// The names in scope while a kernel is linked. Each gets its rows or its memory when it is first used.
class Symbols {
 public:
  struct Symbol {
    Space space;
    /// The register, or the variable's address.
    Row row;
    /// Of what is in `row`.
    int bytes;
  };

  Symbols(Kernel& kernel, const std::map<std::string, uint64_t>& globals);

  /// Opens a scope. The variables must outlive it.
  void push(const std::vector<Variable>& variables);
  void pop() { scopes_.pop_back(); }
  /// Opens the scope of a kernel's parameters, and lays them out.
  void push_parameters(const std::vector<Variable>& parameters);
  void bind(const std::string& name, Symbol symbol) { scopes_.back().placed[name] = symbol; }

  Symbol find(const std::string& name, int line);
  Row literal(uint64_t value);
  /// Takes results that nothing reads.
  Row sink() const { return sink_; }
  Row carry() const { return carry_; }

  /// Puts dynamic shared memory after the static variables, once all of those are known.
  void finish();

 private:
  struct Level {
    std::unordered_map<std::string, const Variable*> declared;
    std::unordered_map<std::string, Symbol> placed;
  };

  Row new_rows(int bytes);
  void fill(Row row, uint64_t value);
  Symbol place(const Variable& variable);

  Kernel& kernel_;
  const std::map<std::string, uint64_t>& globals_;
  std::deque<Level> scopes_;
  std::unordered_map<uint64_t, Row> literals_;
  Row sink_, carry_, dynamic_shared_;
  uint64_t dynamic_alignment_ = 1;
};

}  // namespace gpusim
