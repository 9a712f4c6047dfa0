#include "workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "attnc/io/file.h"
#include "attnc/io/messages.h"

namespace attnc::cli {
namespace {

using Value = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr size_t kLargestFile = size_t{1} << 20;
/// Copying a JSON value recurses, so nesting without limit would overflow the stack.
constexpr int kDeepest = 8;

Value parse(const std::string& text) {
  try {
    return Value::parse(text, [](int depth, Value::parse_event_t /*event*/, Value& /*value*/) {
      if (depth > kDeepest) refuse("it is nested too deeply");
      return true;
    });
  } catch (const Value::exception& error) {
    const std::string_view message = error.what();  // It starts with a code in brackets.
    refuse("{}", message.substr(message.find(' ') + 1));
  }
}

void require(bool holds, std::string_view name, const Value& value, std::string_view wanted) {
  if (!holds) refuse("{} is {}, but it must be {}", name, printable(value.dump()), wanted);
}

void require_fields(const Value& object, const std::vector<std::string>& known) {
  for (const auto& field : object.items()) {
    if (std::ranges::find(known, field.key()) == known.end()) refuse_unknown("field", field.key(), known);
  }
}

const Value& field(const Value& object, const std::string& name) {
  if (!object.contains(name)) refuse("'{}' is missing", name);
  return object.at(name);
}

/// A value, or a list of them, as -D would spell it.
std::string read_option(const std::string& name, const Value& option) {
  std::vector<std::string> words;
  for (const Value& value : option.is_array() && !option.empty() ? option : Value::array({option})) {
    require(value.is_primitive() && !value.is_null(), "'" + name + "'", option,
            "a number, a boolean, a string or a list of them");
    words.push_back(value.is_string() ? value.get<std::string>() : value.dump());
  }
  return fmt::format("{}", fmt::join(words, ","));
}

Request read_request(const Value& entry, Request request) {
  require(entry.is_object(), "it", entry, "an object");
  require_fields(entry, {"spec", "options", "with", "grad"});
  if (entry.contains("spec") || request.spec.empty()) {
    const Value& spec = field(entry, "spec");
    require(spec.is_string(), "'spec'", spec, "a string");
    request.spec = spec.get<std::string>();
  }
  const Value options = entry.value("options", Value::object());
  require(options.is_object(), "'options'", options, "an object");
  for (const auto& option : options.items()) {
    request.options.emplace(option.key(), read_option(option.key(), option.value()));
  }
  for (const auto& [name, words] : {std::pair("with", &request.with), std::pair("grad", &request.grad)}) {
    const Value list = entry.value(name, Value::array());
    require(list.is_array() && std::ranges::all_of(list, &Value::is_string), fmt::format("'{}'", name), list,
            "a list of strings");
    for (const Value& word : list) words->push_back(word.get<std::string>());
  }
  return request;
}

std::vector<Example> read_examples(const Value& file, const Arguments& shared) {
  require(file.is_object(), "the content", file, "an object");
  const Value& version = field(file, "version");
  require(version == kVersion, "'version'", version, fmt::format("{} for this attnc", kVersion));
  require_fields(file, {"version", "shapes"});
  const Value& shapes = field(file, "shapes");
  require(shapes.is_array() && !shapes.empty(), "'shapes'", shapes, "a list of one or more objects");

  std::vector<Example> examples;
  for (size_t n = 0; n < shapes.size(); ++n) {
    within(fmt::format("shapes[{}]", n), [&] {
      for (const Request& request : expand_lists(read_request(shapes[n], shared.request))) {
        examples.push_back(Example::of(request, shared.schedule));
      }
    });
  }
  return examples;
}

}  // namespace

std::vector<Example> read_workload(const std::string& path, const Arguments& shared) {
  const std::string text = read_file(path, kLargestFile);
  return within(fmt::format("'{}'", path), [&] { return read_examples(parse(text), shared); });
}

}  // namespace attnc::cli
