#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "ptx/syntax.h"

namespace gpusim {
namespace {

/// Hands out words, strings and single marks. A word keeps its dots and double colons.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { next(); }

  std::string_view peek() const { return token_; }
  int line() const { return line_; }
  [[noreturn]] void fail(const std::string& message) const { throw PtxError(line_, message); }

  std::string_view next() {
    const std::string_view taken = token_;
    if (taken.data() != nullptr && taken.empty()) fail("the text ends too soon");
    skip_blanks();
    token_ = rest_.substr(0, token_length());
    rest_.remove_prefix(token_.size());
    return taken;
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    next();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail("expected '" + std::string(token) + "', not '" + std::string(token_) + "'");
  }

  void skip_line() {
    skip_past("\n");
    next();
  }

 private:
  void skip_past(std::string_view end) {
    const size_t found = rest_.find(end);
    const size_t length = found == std::string_view::npos ? rest_.size() : found + end.size();
    line_ += std::count(rest_.begin(), rest_.begin() + length, '\n');
    rest_.remove_prefix(length);
  }

  void skip_blanks() {
    while (!rest_.empty()) {
      if (rest_.starts_with("//") || rest_[0] == '\n') {
        skip_past("\n");
      } else if (rest_.starts_with("/*")) {
        skip_past("*/");
      } else if (std::isspace(static_cast<unsigned char>(rest_[0]))) {
        rest_.remove_prefix(1);
      } else {
        return;
      }
    }
  }

  size_t token_length() const {
    if (rest_.starts_with('"')) return rest_.find('"', 1) + 1;
    size_t length = 0;
    while (length < rest_.size()) {
      const unsigned char c = rest_[length];
      if (std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.') {
        length += 1;
      } else if (rest_.substr(length).starts_with("::")) {
        length += 2;
      } else {
        break;
      }
    }
    return std::max<size_t>(length, 1);
  }

  std::string_view rest_;
  std::string_view token_;
  int line_ = 1;
};

class Parser : Lexer {
 public:
  using Lexer::Lexer;

  Source source() {
    Source source;
    while (!peek().empty()) {
      if (skip_annotation() || accept(".visible") || accept(".weak")) continue;
      const bool is_extern = accept(".extern");
      if (accept(".target")) {
        source.target = peek();
        skip_line();
      } else if (accept(".address_size")) {
        expect("64");
      } else if (peek() == ".entry" || peek() == ".func") {
        function(source);
      } else {
        declaration(source.variables);
        source.variables.back().is_extern = is_extern;
      }
    }
    if (source.target.empty()) fail("there is no .target");
    return source;
  }

 private:
  /// Passes over a directive that has no bearing on what the code does.
  bool skip_annotation() {
    if (peek() == ".version" || peek() == ".loc" || peek() == ".file") {
      skip_line();
    } else if (peek() == ".pragma" || peek() == ".section") {
      const std::string_view end = peek() == ".pragma" ? ";" : "}";
      while (!accept(end)) next();
    } else {
      return false;
    }
    return true;
  }

  Operand literal() {
    const bool negative = accept("-");
    std::string_view digits = next();
    const int prefix = digits.size() > 2 && digits[0] == '0' ? std::tolower(digits[1]) : 0;
    const bool is_hex = prefix == 'x' || prefix == 'f' || prefix == 'd';
    Operand result{prefix == 'f' ? Operand::Single : prefix == 'd' ? Operand::Double : Operand::Integer};
    if (is_hex) digits.remove_prefix(2);
    if (digits.ends_with('U')) digits.remove_suffix(1);
    const int base = is_hex ? 16 : digits.starts_with('0') ? 8 : 10;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), result.value, base);
    if (error != std::errc() || end != digits.end() || (negative && result.kind != Operand::Integer)) {
      fail("expected a number, not '" + std::string(digits) + "'");
    }
    if (negative) result.value = -result.value;
    return result;
  }

  uint64_t number() { return literal().value; }

  Operand list(std::string_view end) {
    Operand result{Operand::List};
    while (!accept(end)) {
      if (!result.items.empty()) expect(",");
      result.items.push_back(operand());
    }
    return result;
  }

  Operand operand() {
    if (accept("{")) return list("}");
    if (accept("(")) return list(")");
    if (accept("[")) {
      Operand address = operand();
      address.kind = Operand::Address;
      if (accept(",")) {
        expect("{");
        address.items = list("}").items;
      }
      expect("]");
      return address;
    }
    if (peek() == "-" || (!peek().empty() && std::isdigit(peek()[0]))) return literal();
    Operand name{Operand::Name, std::string(next())};
    if (accept("+")) name.value = number();
    if (accept("|")) return {.kind = Operand::List, .items = {name, operand()}};
    return name;
  }

  /// The words before a variable's name, such as `.shared .align 16 .b8`.
  Variable attributes() {
    std::optional<Space> space;
    std::optional<Type> type;
    uint64_t alignment = 1;
    bool describes_pointee = false;
    while (peek().starts_with('.')) {
      for (const std::string_view word : split(next().substr(1), '.')) {
        if (word == "ptr") {
          describes_pointee = true;
        } else if (word == "align") {
          const uint64_t value = number();
          if (!describes_pointee) alignment = value;
        } else if (find_type(word)) {
          type = find_type(word);
        } else if (!find_space(word)) {
          fail("the directive ." + std::string(word) + " is not modelled");
        } else if (!describes_pointee) {
          space = find_space(word);
        }
      }
    }
    if (!space || !type) fail("expected a declaration, not '" + std::string(peek()) + "'");
    const uint64_t bytes = type->bytes();
    return {"", line(), *space, *type, bytes, std::max(alignment, bytes)};
  }

  Variable named(Variable variable) {
    variable.name = next();
    if (accept("<")) {
      variable.numbered = number();
      expect(">");
    }
    while (accept("[")) {
      variable.bytes *= peek() == "]" ? 0 : number();
      expect("]");
    }
    if (accept("=")) {
      const bool braced = accept("{");
      do variable.initial_elements.push_back(number());
      while (braced && accept(","));
      if (braced) expect("}");
    }
    return variable;
  }

  void declaration(std::vector<Variable>& variables) {
    const Variable common = attributes();
    do variables.push_back(named(common));
    while (accept(","));
    expect(";");
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> result;
    if (!accept("(")) return result;
    while (!accept(")")) {
      if (!result.empty()) expect(",");
      result.push_back(named(attributes()));
    }
    return result;
  }

  int product() {
    int result = number();
    while (accept(",")) result *= number();
    return result;
  }

  void function(Source& source) {
    Function function{.is_entry = next() == ".entry"};
    function.results = parameters();
    function.name = next();
    function.parameters = parameters();
    while (!accept("{")) {
      if (accept(";")) return;
      if (accept(".maxntid")) {
        function.max_threads = std::min(product(), function.max_threads);
      } else if (accept(".reqntid")) {
        function.min_threads = function.max_threads = product();
      } else if (accept(".minnctapersm")) {
        function.min_blocks = std::max<int>(number(), 1);
      } else if (accept(".maxnreg")) {
        function.max_registers = number();
      } else if (!accept(".noreturn")) {
        fail("the directive " + std::string(peek()) + " is not modelled");
      }
    }
    function.body = scope();
    source.functions.push_back(std::move(function));
  }

  Scope scope() {
    Scope result;
    while (!accept("}")) {
      if (skip_annotation()) continue;
      if (peek().starts_with('.')) {
        declaration(result.variables);
      } else {
        result.statements.push_back(statement());
      }
    }
    return result;
  }

  Statement statement() {
    Statement result{Statement::Operation, line()};
    if (accept("{")) return {.kind = Statement::Nested, .line = result.line, .scope = scope()};
    if (accept("@")) {
      result.guard_negated = accept("!");
      result.guard = next();
    }
    result.name = next();
    if (accept(":")) {
      result.kind = Statement::Label;
    } else {
      result.operands = list(";").items;
    }
    return result;
  }
};

template <class Value>
std::optional<Value> look_up(const std::map<std::string_view, Value>& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::optional<Type> find_type(std::string_view name) {
  using enum Type::Kind;
  static const std::map<std::string_view, Type> types = {{"pred", kPredicate},
                                                         {"b8", {Bits, 8}},
                                                         {"b16", {Bits, 16}},
                                                         {"b32", {Bits, 32}},
                                                         {"b64", {Bits, 64}},
                                                         {"u8", {Unsigned, 8}},
                                                         {"u16", {Unsigned, 16}},
                                                         {"u32", {Unsigned, 32}},
                                                         {"u64", {Unsigned, 64}},
                                                         {"s8", {Signed, 8}},
                                                         {"s16", {Signed, 16}},
                                                         {"s32", {Signed, 32}},
                                                         {"s64", {Signed, 64}},
                                                         {"f16", {Float, 16}},
                                                         {"f32", kF32},
                                                         {"f64", kF64},
                                                         {"bf16", {BFloat, 16}},
                                                         {"bf16x2", {BFloat, 16, 2}},
                                                         {"e4m3", {E4M3, 8}},
                                                         {"e5m2", {E5M2, 8}},
                                                         {"e4m3x2", {E4M3, 8, 2}},
                                                         {"e5m2x2", {E5M2, 8, 2}},
                                                         {"f16x2", {Float, 16, 2}}};
  return look_up(types, name);
}

std::optional<Space> find_space(std::string_view name) {
  using enum Space;
  static const std::map<std::string_view, Space> spaces = {
      {"global", Global},          {"const", Global}, {"shared", Shared}, {"shared::cta", Shared},
      {"shared::cluster", Shared}, {"local", Local},  {"param", Param},   {"reg", Register}};
  return look_up(spaces, name);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

Source parse(std::string_view text) { return Parser(text).source(); }

}  // namespace gpusim
