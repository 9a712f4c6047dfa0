#pragma once

#include <fmt/core.h>

#include <string>

namespace attnc {

/// Builds indented source text.
class Writer {
 public:
  /// `depth` is the number of braces that the text will stand inside.
  explicit Writer(size_t depth = 0) : depth_(depth) {}

  template <typename... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    add(fmt::format(text, std::forward<Args>(args)...));
  }

  /// A line that ends in an opening brace.
  template <typename... Args>
  void open(fmt::format_string<Args...> text, Args&&... args) {
    const std::string head = fmt::format(text, std::forward<Args>(args)...);
    add(head.empty() ? "{" : head + " {");
    ++depth_;
  }

  /// Closes `count` braces, with `after` behind the last.
  void close(size_t count = 1, std::string_view after = "");
  /// An empty line, unless there is one already or a brace has just opened.
  void gap();
  /// Text that is already laid out.
  void verbatim(std::string_view text) { text_ += text; }

  const std::string& text() const { return text_; }

 private:
  void add(std::string_view line);

  std::string text_;
  size_t depth_;
};

/// `text` as a C string literal.
std::string c_string(std::string_view text);
/// `text` made safe to stand inside either kind of C comment.
std::string c_comment(std::string_view text);

}  // namespace attnc
