#pragma once

#include "attnc/io/json_fields.h"

/// What the reader and the writer of workload files agree on. docs/cli.md describes the file.
namespace attnc::workload_format {

inline constexpr int kVersion = 1;
inline constexpr size_t kLargestFile = size_t{1} << 20;

/// A file's list of shapes. Refuses another version, and whatever else is not a workload.
inline json_fields::Value shapes_in(const json_fields::Value& file) {
  using namespace json_fields;
  require(file.is_object(), "the content", file, "an object");
  const Value& version = field(file, "version");
  require(version == kVersion, "'version'", version, fmt::format("{} for this attnc", kVersion));
  require_fields(file, {"version", "shapes"});
  const Value& shapes = field(file, "shapes");
  require(shapes.is_array() && !shapes.empty(), "'shapes'", shapes, "a list of one or more objects");
  return shapes;
}

}  // namespace attnc::workload_format
