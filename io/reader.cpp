#include "attnc/io/reader.h"

#include "attnc/dsl/error.h"

namespace attnc {
namespace {

void require_bytes(uint64_t wanted, uint64_t left, std::string_view what) {
  if (wanted > left) refuse("truncated: {} needs {} bytes, but only {} are left", what, wanted, left);
}

}  // namespace

Reader::Reader(std::string_view bytes)
    : Reader(bytes.size(), [bytes](uint64_t offset, std::span<char> into) {
        return bytes.copy(into.data(), into.size(), offset);
      }) {}

void Reader::read(std::span<char> into, std::string_view what) {
  require_bytes(into.size(), remaining(), what);
  // A source can hold less than it announced: an archive may lie, and a file may shrink.
  require_bytes(into.size(), fetch_(offset_, into), what);
  offset_ += into.size();
}

std::string Reader::take(uint64_t count, std::string_view what) {
  require_bytes(count, remaining(), what);
  std::string bytes(count, '\0');
  read(bytes, what);
  return bytes;
}

uint64_t Reader::take_little_endian(size_t width, std::string_view what) {
  const std::string bytes = take(width, what);
  uint64_t value = 0;
  for (size_t n = width; n-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[n]);
  return value;
}

std::string Reader::peek(uint64_t most) const {
  return Reader(*this).take(std::min(most, remaining()), "the signature");
}

}  // namespace attnc
