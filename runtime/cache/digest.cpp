#include "attnc/runtime/cache/digest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nettle/sha2.h>

#include <array>
#include <cstdint>

namespace attnc {

// Nettle keeps no global state, so this is safe in exit handlers and after a fork.
std::string digest(std::string_view bytes) {
  sha256_ctx state;
  sha256_init(&state);
  sha256_update(&state, bytes.size(), reinterpret_cast<const uint8_t*>(bytes.data()));
  std::array<uint8_t, SHA256_DIGEST_SIZE> sum{};
  sha256_digest(&state, sum.size(), sum.data());
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

}  // namespace attnc
