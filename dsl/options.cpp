#include "attnc/dsl/options.h"

#include <charconv>
#include <cmath>
#include <optional>

#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"

namespace attnc {
namespace {

template <typename T>
std::optional<T> parse(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return std::string(text);
}

std::optional<double> number_in(const Option& value) {
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* integer = std::get_if<int64_t>(&value)) return static_cast<double>(*integer);
  if (const auto* text = std::get_if<std::string>(&value)) return parse<double>(*text);
  return std::nullopt;
}

/// Reads "4k" or "1.5M", which stand for multiples of 1024 and of 1024², as lengths of sequences do.
std::optional<double> multiple_in(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const size_t unit = std::string_view("kKmM").find(text.back());
  const std::optional<double> count = parse<double>(text.substr(0, text.size() - 1));
  if (unit == std::string_view::npos || !count) return std::nullopt;
  return *count * (unit < 2 ? 0x1p10 : 0x1p20);
}

[[noreturn]] void refuse_value(std::string_view name, const Option& value, std::string_view wanted) {
  refuse(UserError::Kind::BadValue, "'{}' is '{}', but it must be {}", name, to_string(value), wanted);
}

}  // namespace

std::string to_string(const Option& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

std::string describe(const Option& value) { return is_absent(value) ? "none" : to_string(value); }

void add_setting(Options& options, std::string_view kind, std::string_view setting) {
  const size_t equals = setting.find('=');
  if (equals == 0 || equals == std::string_view::npos)
    refuse("the {} '{}' must have the form KEY=VALUE", kind, setting);
  options[trimmed(setting.substr(0, equals))] = trimmed(setting.substr(equals + 1));
}

bool as_bool(std::string_view name, const Option& value) {
  const std::string text = lower_case(to_string(value));
  if (text == "true" || text == "1" || text == "yes" || text == "on") return true;
  if (text == "false" || text == "0" || text == "no" || text == "off") return false;
  refuse_value(name, value, "true or false");
}

int64_t as_int(std::string_view name, const Option& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return *integer;
  if (const auto integer = parse<int64_t>(to_string(value))) return *integer;
  std::optional<double> real = number_in(value);
  if (!real) real = multiple_in(to_string(value));
  if (!real || *real != std::floor(*real) || std::abs(*real) > 0x1p53)
    refuse_value(name, value, "an integer");
  return static_cast<int64_t>(*real);
}

double as_real(std::string_view name, const Option& value) {
  const std::optional<double> real = number_in(value);
  if (!real || !std::isfinite(*real)) refuse_value(name, value, "a finite number");
  return *real;
}

}  // namespace attnc
