#include "attnc/io/npy.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "attnc/io/file_limits.h"
#include "attnc/io/messages.h"
#include "attnc/io/stored_array.h"

namespace attnc {
namespace {

/// Scans the few Python literals that a header is made of.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) { advance(0); }

  [[noreturn]] void fail(std::string_view wanted) const {
    refuse("the header is damaged: expected {} at \"{}\"", wanted, printable(rest_.substr(0, 20)));
  }

  bool at_end() const { return rest_.empty(); }

  bool accept(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    advance(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("'{}'", token));
  }

  /// Calls `item` for each member of a comma-separated list, which may end in a comma.
  template <typename Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!rest_.starts_with(close)) expect(",");
    }
  }

  std::string_view string() {
    const bool quoted = rest_.starts_with('\'') || rest_.starts_with('"');
    const size_t end = quoted ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) fail("a string");
    const std::string_view text = rest_.substr(1, end - 1);
    advance(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) fail("True or False");
    return false;
  }

  Shape shape() {
    Shape extents;
    list("(", ")", [&] {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), extents.emplace_back());
      if (error != std::errc()) fail("a 64-bit extent");
      advance(end - rest_.begin());
      accept("L");  // Python 2 marks its long integers.
    });
    return extents;
  }

 private:
  void advance(size_t count) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n", count), rest_.size()));
  }

  std::string_view rest_;
};

std::string_view advice_for(std::string_view name) {
  if (name.starts_with('V') || name == "f1") {
    return "is what NumPy writes for bfloat16 and float8, and does not say which type was meant; save the "
           "array "
           "as safetensors, or convert it with astype(numpy.float32)";
  }
  if (name.starts_with('O'))
    return "holds pickled Python objects; save each numeric array under its own name";
  if (name.starts_with('c')) return "is complex; save the real and imaginary parts as arrays of their own";
  return "is not supported; convert the array to bool, integers, or floats of up to 64 bits";
}

/// The type that a descriptor such as "<f4" names.
StoredType type_of(std::string_view descriptor) {
  const std::string_view name = descriptor.substr(descriptor.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const StoredType& type : kStoredTypes) {
    if (!name.empty() && type.numpy_name == name) return type;
  }
  refuse("the type '{}' {}", printable(descriptor), advice_for(name));
}

StoredArray parse_header(std::string_view text) {
  std::optional<std::string_view> descriptor;
  std::optional<bool> column_major;
  std::optional<Shape> shape;
  Scanner scanner(text);
  scanner.list("{", "}", [&] {
    const std::string_view key = scanner.string();
    scanner.expect(":");
    if (key == "descr" && !descriptor) {
      if (scanner.accept("[")) refuse("the array is structured; save each field as an array of its own");
      descriptor = scanner.string();
    } else if (key == "fortran_order" && !column_major) {
      column_major = scanner.boolean();
    } else if (key == "shape" && !shape) {
      shape = scanner.shape();
    } else {
      refuse("the header has an unknown or repeated key, '{}'", printable(key));
    }
  });
  if (!scanner.at_end()) scanner.fail("the end");
  if (!descriptor || !column_major || !shape) refuse("the header lacks 'descr', 'fortran_order' or 'shape'");
  return {type_of(*descriptor), *shape, descriptor->starts_with('>'), *column_major};
}

}  // namespace

Tensor parse_npy(Reader& reader, std::string* stored_as) {
  if (reader.take(kNpySignature.size(), "the signature") != kNpySignature) {
    refuse("this is not a .npy array, as numpy.save writes");
  }
  const uint64_t major = reader.take_little_endian(1, "the version");
  const uint64_t minor = reader.take_little_endian(1, "the version");
  if (major < 1 || major > 3 || minor != 0) {
    refuse("the .npy version is {}.{}; the known ones are 1.0, 2.0 and 3.0", major, minor);
  }
  const uint64_t length = reader.take_little_endian(major == 1 ? 2 : 4, "the header's length");
  if (length > kMaxNpyHeaderBytes)
    refuse("the header has {} bytes; the limit is {}", length, kMaxNpyHeaderBytes);
  const StoredArray array = parse_header(reader.take(length, "the header"));
  array.check_size(reader.remaining());
  check_fits_in_memory(reader.remaining());
  if (stored_as != nullptr && array.type.is_widened()) *stored_as = array.type.integer_name();
  return array.read(reader);
}

std::string serialize_npy(const Tensor& tensor) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kBeforeHeader = kNpySignature.size() + 4;
  const std::string_view type =
      std::ranges::find(kStoredTypes, tensor.dtype(), &StoredType::dtype)->numpy_name;
  if (type.empty()) refuse("NumPy has no type for {}; write a .safetensors file", to_string(tensor.dtype()));
  std::string extents;
  for (const int64_t extent : tensor.shape()) extents += fmt::format("{}, ", extent);
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", type, extents);
  header.append(kAlignment - 1 - (kBeforeHeader + header.size()) % kAlignment, ' ').push_back('\n');

  std::string bytes(kNpySignature);
  bytes += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  bytes += header;
  const Tensor dense = tensor.is_contiguous() ? tensor : tensor.clone();
  return bytes.append(static_cast<const char*>(dense.data()), dense.size() * size_of(dense.dtype()));
}

}  // namespace attnc
