#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

#include "attnc/dsl/options.h"

namespace attnc::cli {

/// A JSON value to print. It spares each command the seconds that the whole library takes to compile.
class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  /// Null.
  Json();
  /// A number that is not finite prints as null.
  Json(const Option& scalar);
  Json(const std::string& text) : Json(Option(text)) {}
  Json(std::string_view text) : Json(std::string(text)) {}
  Json(const char* text) : Json(std::string(text)) {}
  Json(double number) : Json(Option(number)) {}
  template <std::integral T>
  Json(T value) : Json(std::same_as<T, bool> ? Option(value != 0) : Option(static_cast<int64_t>(value))) {}

  Json(const std::vector<Json>& elements);
  template <typename T>
  Json(const std::vector<T>& elements) : Json(std::vector<Json>(elements.begin(), elements.end())) {}
  template <typename T, typename Order>
  Json(const std::map<std::string, T, Order>& members) : Json(object({members.begin(), members.end()})) {}

  /// Keeps the members in order.
  static Json object(const Members& members);

  /// Text that is JSON already, and keeps its layout.
  static Json verbatim(std::string text);

  /// Indented, with a final newline.
  std::string dump() const;

 private:
  std::shared_ptr<nlohmann::ordered_json> value_;
  std::string text_;
};

}  // namespace attnc::cli
