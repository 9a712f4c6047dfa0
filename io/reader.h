#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#pragma GCC visibility push(default)

namespace attnc {

/// A cursor over a known number of bytes, wherever they are: in a file, in memory or in a zip archive.
///
/// Knowing the size lets a parser hold each length that it reads against what is left, before it allocates.
class Reader {
 public:
  /// Copies the bytes at an offset and returns their count, which falls short only where the source ends.
  using Fetch = std::function<size_t(uint64_t offset, std::span<char> into)>;

  explicit Reader(uint64_t size, Fetch fetch) : size_(size), fetch_(std::move(fetch)) {}
  /// Reads memory that outlives the reader.
  explicit Reader(std::string_view bytes);

  uint64_t offset() const { return offset_; }
  uint64_t size() const { return size_; }
  uint64_t remaining() const { return size_ - offset_; }

  /// Each of these moves on, and refuses to run past the end. `what` names the bytes in that message.
  void read(std::span<char> into, std::string_view what);
  std::string take(uint64_t count, std::string_view what);
  uint64_t take_little_endian(size_t width, std::string_view what);

  /// These two need a source that can go back, which a member of an archive cannot.
  void seek(uint64_t offset) { offset_ = std::min(offset, size_); }
  std::string peek(uint64_t most) const;

 private:
  uint64_t size_;
  uint64_t offset_ = 0;
  Fetch fetch_;
};

}  // namespace attnc

#pragma GCC visibility pop
