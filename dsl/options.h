#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

#pragma GCC visibility push(default)

namespace attnc {

/// An option's value. Text is accepted wherever it spells the wanted type, as on a command line.
using Option = std::variant<bool, int64_t, double, std::string>;
using Options = std::map<std::string, Option, std::less<>>;

std::string to_string(const Option& value);

/// The same, but "none" for an absent option.
std::string describe(const Option& value);
inline bool is_absent(const Option& value) { return value == Option(std::string()); }

/// Adds a "name=value" to `options`, as text. Refuses any other form, calling it a `kind` such as "option".
void add_setting(Options& options, std::string_view kind, std::string_view setting);

// Each refuses a value of another kind, naming the option.
bool as_bool(std::string_view name, const Option& value);
int64_t as_int(std::string_view name, const Option& value);
/// Only finite numbers are accepted.
double as_real(std::string_view name, const Option& value);

}  // namespace attnc

#pragma GCC visibility pop
