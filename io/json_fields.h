#pragma once

// Reads JSON that a user may have written. Each refusal names the field, what it is, and what it must be.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "attnc/io/messages.h"

namespace attnc::json_fields {

using Value = nlohmann::ordered_json;

inline Value parse(std::string_view text) {
  // Copying a JSON value recurses, so nesting without limit would overflow the stack.
  constexpr int kDeepest = 8;
  // An object is searched from its start, so a huge one would take quadratic time.
  constexpr size_t kMostFields = 1024;
  size_t fields[kDeepest + 2] = {};
  try {
    return Value::parse(text, [&](int depth, Value::parse_event_t event, Value& /*value*/) {
      if (depth > kDeepest) refuse("it is nested too deeply: the limit is {} levels", kDeepest);
      if (event == Value::parse_event_t::object_start) fields[depth + 1] = 0;
      if (event == Value::parse_event_t::key && ++fields[depth] > kMostFields)
        refuse("an object has more than {} fields", kMostFields);
      return true;
    });
  } catch (const Value::exception& error) {
    const std::string_view message = error.what();  // It starts with a code in brackets.
    refuse("{}", message.substr(message.find(' ') + 1));
  }
}

inline void require(bool holds, std::string_view name, const Value& value, std::string_view wanted) {
  if (!holds) refuse("{} is {}, but it must be {}", name, printable(value.dump()), wanted);
}

inline void require_fields(const Value& object, const std::vector<std::string>& known) {
  require(object.is_object(), "it", object, "an object");
  for (const auto& field : object.items()) {
    if (std::ranges::find(known, field.key()) == known.end())
      refuse_unknown("field", printable(field.key()), known);
  }
}

inline const Value& field(const Value& object, const std::string& name) {
  if (!object.contains(name)) refuse("'{}' is missing", name);
  return object.at(name);
}

inline std::string text_field(const Value& object, const std::string& name) {
  const Value& value = field(object, name);
  require(value.is_string(), "'" + name + "'", value, "a string");
  return value.get<std::string>();
}

/// False if it is missing.
inline bool flag_field(const Value& object, const std::string& name) {
  if (!object.contains(name)) return false;
  require(object.at(name).is_boolean(), "'" + name + "'", object.at(name), "true or false");
  return object.at(name).get<bool>();
}

/// Empty if it is missing.
inline const Value& list_field(const Value& object, const std::string& name, size_t most) {
  static const Value none = Value::array();
  const Value& list = object.contains(name) ? object.at(name) : none;
  require(list.is_array(), "'" + name + "'", list, "a list");
  if (list.size() > most) refuse("'{}' has {} entries; the limit is {}", name, list.size(), most);
  return list;
}

inline std::vector<std::string> words_field(const Value& object, const std::string& name, size_t most) {
  if (!object.contains(name)) return {};
  const Value& words = object.at(name);
  require(words.is_array() && std::ranges::all_of(words, &Value::is_string), "'" + name + "'", words,
          "a list of strings");
  const Value& list = list_field(object, name, most);
  return {list.begin(), list.end()};
}

}  // namespace attnc::json_fields
