// `attnc cache info` and `attnc cache clear`.

#include <fmt/core.h>

#include "attnc/runtime/kernel_cache.h"
#include "attnc/runtime/tuning_store.h"
#include "commands.h"
#include "text.h"

namespace attnc::cli {

Report describe_cache(const Arguments& /*arguments*/) {
  const CacheInfo info = cache_info();
  const size_t tunings = default_tuning_store().records().size();
  return {format_table({{"folder", info.folder},
                        {"kernels", std::to_string(info.entries)},
                        {"size", format_bytes(static_cast<double>(info.bytes))},
                        {"limit", format_bytes(static_cast<double>(info.limit))},
                        {"tuning results", std::to_string(tunings)}}),
          Json::object({{"folder", info.folder.string()},
                        {"kernels", info.entries},
                        {"bytes", info.bytes},
                        {"limit", info.limit},
                        {"tuning_results", tunings}})};
}

Report clear_kernels(const Arguments& /*arguments*/) {
  const CacheInfo before = cache_info();
  clear_cache();
  return {fmt::format("removed {} from {}\n", format_count(before.entries, "kernel"), before.folder.string()),
          Json::object({{"folder", before.folder.string()}, {"removed", before.entries}})};
}

}  // namespace attnc::cli
