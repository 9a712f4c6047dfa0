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

Tensors parse_tensors(Reader reader, Metadata* metadata) {
  const std::string start = reader.peek(9);
  if (start.empty()) refuse("the file is empty");
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return parse_npz(reader);
  if (start.starts_with(kNpySignature))
    refuse("a .npy file holds one array and no name; pass it as NAME=FILE");
  if (resembles_safetensors(start)) return parse_safetensors(reader, metadata);
  if (start.starts_with('\x80')) refuse_pickle();
  if (start == "version h") refuse("this is a Git LFS pointer; fetch the file itself with 'git lfs pull'");
  refuse("this is neither a safetensors nor a .npz file; it starts with \"{}\"", printable(start));
}

Tensors read_tensors(const std::filesystem::path& path, Metadata* metadata) {
  return parse_file(path, [&](Reader& reader) { return parse_tensors(reader, metadata); });
}

Tensor read_npy(const std::filesystem::path& path) { return parse_file(path, parse_npy); }

void write_safetensors(const std::filesystem::path& path, const Tensors& tensors, const Metadata& metadata) {
  AtomicFile file(path);
  serialize_safetensors(tensors, [&](std::string_view bytes) { file.write(bytes); }, metadata);
  file.commit();
}

}  // namespace attnc
