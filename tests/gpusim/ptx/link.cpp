#include <algorithm>
#include <ranges>
#include <utility>

#include "ptx/decoder.h"

namespace gpusim {
namespace {

using Flow = Instruction::Flow;

Action decode_action(Decoder& decoder) {
  for (const auto family : {decode_move, decode_memory, decode_bulk_copy, decode_async_copy, decode_mbarrier,
                            decode_tensor_core, decode_warpgroup, decode_sync, decode_compare, decode_convert,
                            decode_logic, decode_integer, decode_floating}) {
    if (Action action = family(decoder)) return action;
  }
  decoder.refuse();
}

class Linker {
 public:
  Linker(const Source& source, Kernel& kernel, const std::map<std::string, uint64_t>& globals)
      : source_(source), code_(kernel.code), symbols_(kernel, globals) {}

  void add_entry(const Function& entry) {
    symbols_.push(source_.variables);
    symbols_.push_parameters(entry.parameters);
    add_scope(entry.body);
    code_.push_back({.flow = Flow::Exit, .opcode = "exit"});
    symbols_.finish();
    for (Instruction& instruction : code_) {
      if (instruction.flow == Flow::Branch) instruction.target = label_positions_[instruction.target];
    }
    rank_instructions(code_);
  }

 private:
  /// An index into label_positions_. Branches hold one until all the positions are known.
  using Label = uint32_t;

  struct Call {
    const Function* function;
    Label end;
  };

  Label new_label() {
    label_positions_.push_back(0);
    return label_positions_.size() - 1;
  }

  Label find_label(Decoder& decoder) const {
    const std::string& name = decoder.next().name;
    for (const auto& scope : std::views::reverse(labels_)) {
      if (scope.contains(name)) return scope.at(name);
    }
    decoder.refuse("there is no label " + name);
  }

  void add_scope(const Scope& scope) {
    symbols_.push(scope.variables);
    labels_.emplace_back();
    for (const Statement& statement : scope.statements) {
      if (statement.kind == Statement::Label) labels_.back()[statement.name] = new_label();
    }
    for (const Statement& statement : scope.statements) {
      switch (statement.kind) {
        case Statement::Operation: add_operation(statement); break;
        case Statement::Label: label_positions_[labels_.back()[statement.name]] = code_.size(); break;
        case Statement::Nested: add_scope(statement.scope); break;
      }
    }
    labels_.pop_back();
    symbols_.pop();
  }

  void add_operation(const Statement& statement) {
    Instruction instruction{
        .guard_negated = statement.guard_negated, .line = statement.line, .opcode = statement.name};
    Decoder decoder(statement, symbols_, instruction);
    if (!statement.guard.empty()) instruction.guard = symbols_.find(statement.guard, statement.line).row;
    const std::string_view opcode = decoder.opcode();
    if (decoder.is_one_of({"call", "ret", "bra"})) decoder.accept("uni");
    if (opcode == "call") return add_call(decoder);
    if (opcode == "exit" || (opcode == "ret" && calls_.empty())) {
      instruction.flow = Flow::Exit;
    } else if (opcode == "bra" || opcode == "ret") {
      instruction.flow = Flow::Branch;
      instruction.target = opcode == "bra" ? find_label(decoder) : calls_.back().end;
    } else {
      instruction.action = decode_action(decoder);
    }
    decoder.finish();
    code_.push_back(std::move(instruction));
  }

  /// Inlines the callee, whose parameters become other names for the caller's.
  void add_call(Decoder& decoder) {
    const std::vector<Operand> results =
        decoder.peek().kind == Operand::List ? decoder.list() : std::vector<Operand>();
    const std::string& name = decoder.next().name;
    const std::vector<Operand> arguments = decoder.has_operand() ? decoder.list() : std::vector<Operand>();
    decoder.finish();
    const auto callee = std::ranges::find(source_.functions, name, &Function::name);
    if (callee == source_.functions.end()) decoder.refuse(name + " has no body");
    if (std::ranges::count(calls_, &*callee, &Call::function) > 0) decoder.refuse("recursion");
    if (decoder.instruction().guard != kNoRow) decoder.refuse("a guard");

    std::map<std::string, Symbols::Symbol> bindings;
    const auto match = [&](const std::vector<Variable>& formal, const std::vector<Operand>& actual) {
      if (formal.size() != actual.size()) decoder.refuse("the wrong number of arguments");
      for (size_t i = 0; i < formal.size(); ++i) {
        bindings[formal[i].name] = symbols_.find(actual[i].name, decoder.instruction().line);
      }
    };
    match(callee->results, results);
    match(callee->parameters, arguments);
    symbols_.push({});
    for (const auto& [parameter, symbol] : bindings) symbols_.bind(parameter, symbol);
    calls_.push_back({&*callee, new_label()});
    add_scope(callee->body);
    label_positions_[calls_.back().end] = code_.size();
    calls_.pop_back();
    symbols_.pop();
  }

  const Source& source_;
  std::vector<Instruction>& code_;
  Symbols symbols_;
  std::vector<std::map<std::string, Label>> labels_;
  std::vector<uint32_t> label_positions_;
  std::vector<Call> calls_;
};

}  // namespace

Kernel link(const Source& source, const Function& entry, const std::map<std::string, uint64_t>& globals) {
  Kernel kernel{.name = entry.name, .min_threads = entry.min_threads, .max_threads = entry.max_threads};
  Linker(source, kernel, globals).add_entry(entry);
  for (const Instruction& instruction : kernel.code) {
    kernel.reach = std::max(kernel.reach, instruction.reach);
    const bool is_wgmma = instruction.opcode.starts_with("wgmma");
    kernel.has_wgmma |= is_wgmma;
    if (is_wgmma && source.target != "sm_90a") throw PtxError(1, "wgmma needs the target sm_90a");
  }
  constexpr int kRegisterFile = 1 << 16;
  kernel.register_budget =
      std::min(entry.max_registers, kRegisterFile / (entry.max_threads * entry.min_blocks)) / 8 * 8;
  return kernel;
}

}  // namespace gpusim
