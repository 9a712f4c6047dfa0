#pragma once

// Builds tensor files byte by byte, with none of the code under test, so that a test can falsify any field.

#include <fmt/core.h>
#include <zlib.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace attnc::testing {

template <typename T>
std::string bytes_of(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

inline std::string safetensors(const std::string& header, const std::string& data = "") {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

inline std::string npy_with_header(const std::string& header, const std::string& data = "",
                                   char version = 1) {
  const std::string length = bytes_of<uint64_t>({header.size()}).substr(0, version == 1 ? 2 : 4);
  return std::string("\x93NUMPY") + version + '\0' + length + header + data;
}

inline std::string npy(std::string_view type, std::string_view shape, const std::string& data = "",
                       std::string_view fortran_order = "False") {
  return npy_with_header(
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}   \n", type, fortran_order, shape),
      data);
}

struct Member {
  std::string name;
  std::string packed;
  uint64_t size;
  uint64_t packed_size;
  uint32_t crc;
  uint16_t method;
};

inline Member stored(const std::string& name, const std::string& content) {
  const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
  return {name, content, content.size(), content.size(), static_cast<uint32_t>(crc), 0};
}

inline Member deflated(const std::string& name, const std::string& content) {
  uLongf size = compressBound(content.size());
  std::string wrapped(size, '\0');
  compress(reinterpret_cast<Bytef*>(wrapped.data()), &size, reinterpret_cast<const Bytef*>(content.data()),
           content.size());
  Member member = stored(name, content);
  member.packed = wrapped.substr(2, size - 6);  // Zip keeps neither zlib's header nor its checksum.
  member.packed_size = member.packed.size();
  member.method = Z_DEFLATED;
  return member;
}

/// An archive whose sizes are all in zip64 fields.
inline std::string zip(const std::vector<Member>& members) {
  std::string body;
  std::string directory;
  for (const Member& member : members) {
    const std::string common = bytes_of<uint16_t>({45, 0, member.method, 0, 33}) +
                               bytes_of<uint32_t>({member.crc, UINT32_MAX, UINT32_MAX}) +
                               bytes_of<uint16_t>({static_cast<uint16_t>(member.name.size()), 20});
    const std::string name_and_sizes =
        member.name + bytes_of<uint16_t>({1, 16}) + bytes_of<uint64_t>({member.size, member.packed_size});
    directory += "PK\1\2" + bytes_of<uint16_t>({45}) + common + std::string(10, '\0') +
                 bytes_of<uint32_t>({static_cast<uint32_t>(body.size())}) + name_and_sizes;
    body += "PK\3\4" + common + name_and_sizes + member.packed;
  }
  const auto count = static_cast<uint16_t>(members.size());
  return body + directory + "PK\5\6" + bytes_of<uint16_t>({0, 0, count, count}) +
         bytes_of<uint32_t>({static_cast<uint32_t>(directory.size()), static_cast<uint32_t>(body.size())}) +
         bytes_of<uint16_t>({0});
}

}  // namespace attnc::testing
