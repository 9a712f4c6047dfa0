#include "attnc/io/npz.h"

#include <map>

#include "attnc/io/file_limits.h"
#include "attnc/io/messages.h"
#include "attnc/io/npy.h"
#include "attnc/io/stored_array.h"
#include "attnc/io/zip_archive.h"

namespace attnc {
namespace {

using Members = std::map<std::string, ZipMember>;

Members members_by_tensor_name(const ZipArchive& archive) {
  if (archive.count() > kMaxTensorsInFile) {
    refuse("the archive has {} members; the limit is {}", archive.count(), kMaxTensorsInFile);
  }
  constexpr std::string_view kSuffix = ".npy";
  Members members;
  for (uint64_t index = 0; index < archive.count(); ++index) {
    const ZipMember member = archive.member(index);
    std::string name = member.name;
    if (name.ends_with("/data.pkl")) refuse_pickle();
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    if (!members.emplace(name, member).second) refuse("tensor '{}' appears twice", printable(name));
  }
  return members;
}

/// Holds the sizes that the directory claims against the size of the archive, and against the limit.
void check_claims(const Members& members, uint64_t archive_size) {
  uint64_t packed_room = archive_size;
  uint64_t inflated_room = kMaxInflatedBytes;
  for (const auto& [name, claim] : members) {
    within_tensor(name, [&, &member = claim] {
      if (member.packed_size > packed_room) {
        refuse("the members claim more than the {} bytes of the whole archive", archive_size);
      }
      packed_room -= member.packed_size;
      if (member.method == ZIP_CM_STORE) {
        if (member.size == member.packed_size) return;
        refuse("the archive claims {} bytes, but stores {}", member.size, member.packed_size);
      }
      if (member.method != ZIP_CM_DEFLATE) {
        refuse("compression method {} is not deflate; save with numpy.savez_compressed", member.method);
      }
      if (member.size > inflated_room) {
        refuse("its {} bytes take the archive past the limit of {} GiB unpacked; save it without compression",
               member.size, kMaxInflatedBytes >> 30);
      }
      inflated_room -= member.size;
    });
  }
}

/// Whether believing the claimed size would allocate far more than the file's own bytes justify.
bool needs_proof(const ZipMember& member) {
  return member.size > (1 << 24) && member.size / 8 > member.packed_size;
}

}  // namespace

Tensors parse_npz(Reader& reader, StoredAs* stored_as) {
  const ZipArchive archive(reader);
  const Members members = members_by_tensor_name(archive);
  check_claims(members, reader.size());
  check_fits_in_memory(reader.size());
  Tensors tensors;
  for (const auto& entry : members) {
    within_tensor(entry.first, [&] {
      if (needs_proof(entry.second)) archive.unpack(entry.second, [](Reader&) {});
      std::string type;
      archive.unpack(entry.second,
                     [&](Reader& content) { tensors.emplace(entry.first, parse_npy(content, &type)); });
      if (stored_as != nullptr && !type.empty()) (*stored_as)[entry.first] = type;
    });
  }
  return tensors;
}

std::string serialize_npz(const Tensors& tensors) {
  std::map<std::string, std::string> files;
  for (const auto& named : tensors)
    files[named.first + ".npy"] = within_tensor(named.first, [&] { return serialize_npy(named.second); });
  return pack_zip(files);
}

}  // namespace attnc
