#pragma once

#include <zip.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "attnc/io/reader.h"

namespace attnc {

/// What an archive's directory claims about one of its files.
struct ZipMember {
  uint64_t index;
  std::string name;
  uint64_t size;
  uint64_t packed_size;
  uint16_t method;
};

/// libzip, reading from a Reader and reporting by exception.
class ZipArchive {
 public:
  explicit ZipArchive(Reader reader);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;

  uint64_t count() const;
  ZipMember member(uint64_t index) const;

  /// Hands the member's content to `consume`, skips what that leaves, then verifies the length and the CRC.
  void unpack(const ZipMember& member, const std::function<void(Reader&)>& consume) const;

 private:
  static zip_int64_t serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) noexcept;
  zip_int64_t answer(void* data, zip_uint64_t length, zip_source_cmd_t command);
  [[noreturn]] void fail(zip_error_t* error) const;

  Reader reader_;
  zip_error_t source_error_{};
  /// An exception cannot cross libzip's C frames, so it waits here until libzip reports the failure.
  std::exception_ptr pending_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_{nullptr, zip_discard};
};

/// The bytes of an archive that stores these contents under these names.
std::string pack_zip(const std::map<std::string, std::string>& files);

}  // namespace attnc
