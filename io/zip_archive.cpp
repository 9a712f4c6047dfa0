#include "attnc/io/zip_archive.h"

#include <algorithm>
#include <new>
#include <utility>

#include "attnc/dsl/error.h"

namespace attnc {

ZipArchive::ZipArchive(Reader reader) : reader_(std::move(reader)) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> release_text(&error, zip_error_fini);
  zip_source_t* source = zip_source_function_create(serve, this, &error);
  if (source == nullptr) throw std::bad_alloc();
  archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  if (!archive_) {
    zip_source_free(source);
    fail(&error);
  }
}

uint64_t ZipArchive::count() const { return zip_get_num_entries(archive_.get(), 0); }

ZipMember ZipArchive::member(uint64_t index) const {
  zip_stat_t status;
  if (zip_stat_index(archive_.get(), index, 0, &status) != 0) fail(zip_get_error(archive_.get()));
  return {index, status.name, status.size, status.comp_size, status.comp_method};
}

void ZipArchive::unpack(const ZipMember& member, const std::function<void(Reader&)>& consume) const {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive_.get(), member.index, 0), zip_fclose);
  if (!file) fail(zip_get_error(archive_.get()));
  const auto fetch = [&](uint64_t /*offset*/, std::span<char> into) {
    size_t done = 0;
    while (done < into.size()) {
      // zlib counts in 32 bits.
      const zip_int64_t count =
          zip_fread(file.get(), &into[done], std::min(into.size() - done, size_t{1} << 30));
      if (count < 0) fail(zip_file_get_error(file.get()));
      if (count == 0) break;
      done += count;
    }
    return done;
  };
  Reader content(member.size, fetch);
  consume(content);
  while (content.remaining() > 0)
    content.take(std::min<uint64_t>(content.remaining(), 1 << 16), "the next block");
  // libzip compares the CRC only when a read meets the end.
  char beyond[1];
  if (fetch(member.size, beyond) != 0) refuse("the archive claims {} bytes, but holds more", member.size);
}

zip_int64_t ZipArchive::serve(void* self, void* data, zip_uint64_t length,
                              zip_source_cmd_t command) noexcept {
  auto& archive = *static_cast<ZipArchive*>(self);
  try {
    return archive.answer(data, length, command);
  } catch (...) {
    archive.pending_ = std::current_exception();
    zip_error_set(&archive.source_error_, ZIP_ER_READ, 0);
    return -1;
  }
}

zip_int64_t ZipArchive::answer(void* data, zip_uint64_t length, zip_source_cmd_t command) {
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&source_error_, data, length);
    case ZIP_SOURCE_TELL: return static_cast<zip_int64_t>(reader_.offset());
    case ZIP_SOURCE_STAT: {
      auto& status = *static_cast<zip_stat_t*>(data);
      status.size = reader_.size();
      status.valid |= ZIP_STAT_SIZE;
      return sizeof status;
    }
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t offset =
          zip_source_seek_compute_offset(reader_.offset(), reader_.size(), data, length, &source_error_);
      if (offset < 0) return -1;
      reader_.seek(offset);
      return 0;
    }
    case ZIP_SOURCE_READ: {
      const uint64_t count = std::min(length, reader_.remaining());
      reader_.read({static_cast<char*>(data), count}, "the archive");
      return static_cast<zip_int64_t>(count);
    }
    default: return 0;  // Opening, closing and freeing need no work.
  }
}

void ZipArchive::fail(zip_error_t* error) const {
  if (pending_) std::rethrow_exception(pending_);
  refuse("the zip archive is truncated, damaged or unreadable ({})", zip_error_strerror(error));
}

std::string pack_zip(const std::map<std::string, std::string>& files) {
  // All of it happens in memory, so nothing else can go wrong.
  const auto require = [](bool succeeded) {
    if (!succeeded) throw std::bad_alloc();
  };
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> buffer(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  require(buffer != nullptr);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr),
                                                   zip_discard);
  require(archive != nullptr);
  zip_source_keep(buffer.get());
  for (const auto& [name, content] : files) {
    zip_source_t* source = zip_source_buffer(archive.get(), content.data(), content.size(), 0);
    const zip_int64_t index = zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_GUESS);
    require(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  zip_stat_t status;
  require(zip_close(archive.release()) == 0 && zip_source_stat(buffer.get(), &status) == 0);
  std::string bytes(status.size, '\0');
  require(zip_source_open(buffer.get()) == 0 &&
          zip_source_read(buffer.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  return bytes;
}

}  // namespace attnc
