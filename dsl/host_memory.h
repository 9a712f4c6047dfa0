#pragma once

#include <cstddef>
#include <memory>

namespace attnc {

/// Memory for a tensor, aligned to a cache line.
///
/// The first touch of a fresh page can cost more than a kernel spends on it. So large blocks ask for huge
/// pages, and up to 32 MiB of middling ones are kept when they are freed, for the same call's next outputs.
std::shared_ptr<void> allocate_on_host(size_t bytes);

}  // namespace attnc
