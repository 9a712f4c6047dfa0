#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "attnc/dsl/options.h"

namespace attnc::cli {

using Row = std::vector<std::string>;

/// A line for each row, with the columns aligned.
std::string format_table(const std::vector<Row>& rows);

/// As in "1.25 ms".
std::string format_seconds(double seconds);
/// As in "1.5 MiB".
std::string format_bytes(double bytes);
/// As in "1 kernel" and "3 kernels".
std::string format_count(uint64_t count, std::string_view noun);
/// As in "batch=1 kv_len=8192".
std::string format_options(const Options& options);

/// The parts between commas, without the spaces around them.
std::vector<std::string> split_list(std::string_view text);

}  // namespace attnc::cli
