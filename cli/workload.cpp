#include "workload.h"

#include <fmt/format.h>

#include <algorithm>

#include "attnc/io/file.h"
#include "attnc/io/json_fields.h"
#include "attnc/io/workload_format.h"

namespace attnc::cli {
namespace {

using namespace json_fields;

constexpr size_t kMostWords = 256;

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
  require_fields(entry, {"spec", "options", "with", "grad"});
  if (entry.contains("spec") || request.spec.empty()) request.spec = text_field(entry, "spec");
  const Value options = entry.value("options", Value::object());
  require(options.is_object(), "'options'", options, "an object");
  for (const auto& option : options.items()) {
    request.options.emplace(option.key(), read_option(option.key(), option.value()));
  }
  for (const auto& [name, words] : {std::pair("with", &request.with), std::pair("grad", &request.grad)}) {
    std::ranges::copy(words_field(entry, name, kMostWords), std::back_inserter(*words));
  }
  return request;
}

std::vector<Example> read_examples(const Value& file, const Arguments& shared) {
  const Value shapes = workload_format::shapes_in(file);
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
  const std::string text = read_file(path, workload_format::kLargestFile);
  return within(fmt::format("'{}'", path), [&] { return read_examples(parse(text), shared); });
}

}  // namespace attnc::cli
