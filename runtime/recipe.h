#pragma once

#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace attnc {

/// Everything that decides the bytes of a compiled kernel.
struct Recipe {
  std::string source;
  std::string compiler;  ///< Its name and full version.
  std::vector<std::string> flags;
  std::vector<std::string> target;  ///< The flags that name the exact processor, never "native".
};

/// The name of the recipe's result in the kernel cache.
std::string cache_key(const Recipe& recipe);

}  // namespace attnc

#pragma GCC visibility pop
