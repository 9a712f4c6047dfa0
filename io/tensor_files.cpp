#include "attnc/io/tensor_files.h"

#include "attnc/io/file.h"
#include "attnc/io/file_limits.h"
#include "attnc/io/messages.h"
#include "attnc/io/npy.h"
#include "attnc/io/npz.h"
#include "attnc/io/safetensors.h"

namespace attnc {
namespace {

template <typename Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  std::error_code reported_by_reading;
  const bool regular = std::filesystem::is_regular_file(path, reported_by_reading);
  const std::string piped = regular ? std::string() : read_file(path, kMaxPipedBytes);
  Reader reader = regular ? open_file(path) : Reader(piped);
  return within(fmt::format("'{}'", path.string()), [&] { return parse(reader); });
}

/// The format has no signature. Its 64-bit length is small, and JSON follows; a damaged file may show only
/// one.
bool resembles_safetensors(std::string_view start) {
  return start.find_first_not_of('\0', 4) >= 8 || start.ends_with('{');
}

}  // namespace

Tensors parse_tensors(Reader reader, Metadata* metadata, StoredAs* stored_as) {
  const std::string start = reader.peek(9);
  if (start.empty()) refuse("the file is empty");
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return parse_npz(reader, stored_as);
  if (start.starts_with(kNpySignature))
    refuse("a .npy file holds one array and no name; pass it as NAME=FILE");
  if (resembles_safetensors(start)) return parse_safetensors(reader, metadata, stored_as);
  if (start.starts_with('\x80')) refuse_pickle();
  if (start == "version h") refuse("this is a Git LFS pointer; fetch the file itself with 'git lfs pull'");
  refuse("this is neither a safetensors nor a .npz file; it starts with \"{}\"", printable(start));
}

Tensors read_tensors(const std::filesystem::path& path, Metadata* metadata, StoredAs* stored_as) {
  return parse_file(path, [&](Reader& reader) { return parse_tensors(reader, metadata, stored_as); });
}

Tensor read_npy(const std::filesystem::path& path, std::string* stored_as) {
  return parse_file(path, [&](Reader& reader) { return parse_npy(reader, stored_as); });
}

void write_safetensors(const std::filesystem::path& path, const Tensors& tensors, const Metadata& metadata) {
  AtomicFile file(path);
  serialize_safetensors(tensors, [&](std::string_view bytes) { file.write(bytes); }, metadata);
  file.commit();
}

void write_tensors(const std::filesystem::path& path, const Tensors& tensors) {
  const std::string suffix = suffix_of(path);
  if (suffix != ".npz" && suffix != ".npy") return write_safetensors(path, tensors);
  for (const auto& [name, tensor] : tensors) require_on_host(name, tensor);
  write_atomically(path, within(fmt::format("'{}'", path.string()), [&] {
                     if (suffix == ".npz") return serialize_npz(tensors);
                     if (tensors.size() != 1)
                       refuse("a .npy file holds one tensor, not {}; write a .npz file", tensors.size());
                     return serialize_npy(tensors.begin()->second);
                   }));
}

}  // namespace attnc
