#include "attnc/io/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <vector>

#include "attnc/io/file_limits.h"
#include "attnc/io/messages.h"
#include "attnc/io/stored_array.h"

namespace attnc {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadata = "__metadata__";
constexpr size_t kLengthWidth = 8;

struct Entry {
  std::string name;
  StoredArray array;
  uint64_t begin;
  uint64_t end;
};

/// Watches the JSON parser, which by itself keeps the last of two equal keys and builds a tree of any size.
class HeaderGuard {
 public:
  bool operator()(int depth, Json::parse_event_t event, const Json& parsed) {
    using Event = Json::parse_event_t;
    if (++events_ > kMaxEvents) refuse("the header is past the limit of {} JSON tokens", kMaxEvents);
    if ((event == Event::object_start && depth > 1) || (event == Event::array_start && depth > 2)) {
      refuse("the header's JSON is nested too deeply");
    }
    if (event == Event::object_start) {
      fields_.clear();
      if (++objects_ > kMaxTensorsInFile + 2) refuse_count();  // The header and its metadata are objects too.
    }
    if (event == Event::key) {
      const auto& key = parsed.get_ref<const std::string&>();
      if (!(depth == 1 ? names_ : fields_).insert(key).second) {
        refuse("{} '{}' appears twice", depth == 1 ? "tensor" : "the field", printable(key));
      }
    }
    return true;
  }

  [[noreturn]] static void refuse_count() {
    refuse("the file is past the limit of {} tensors", kMaxTensorsInFile);
  }

 private:
  static constexpr uint64_t kMaxEvents = 64 * kMaxTensorsInFile;

  uint64_t events_ = 0;
  uint64_t objects_ = 0;
  std::set<std::string> names_;
  std::set<std::string> fields_;
};

Json read_header(Reader& reader) {
  const uint64_t length = reader.take_little_endian(kLengthWidth, "the header's length");
  if (length > kMaxSafetensorsHeaderBytes) {
    refuse("the header has {} bytes; the limit is {}", length, kMaxSafetensorsHeaderBytes);
  }
  try {
    Json header = Json::parse(reader.take(length, "the header"), HeaderGuard());
    if (!header.is_object()) refuse("the header is not a JSON object");
    return header;
  } catch (const Json::exception& error) {
    refuse("the header is not valid JSON: {}", printable(error.what()));
  }
}

const Json& field(const Json& entry, const char* key) {
  if (!entry.contains(key)) refuse("the header gives no '{}'", key);
  return entry[key];
}

std::vector<int64_t> counts(const Json& entry, const char* key) {
  const Json& list = field(entry, key);
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && value.get<int64_t>() >= 0;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) {
    refuse("'{}' is {}, but must be a list of integers from 0 to 2^63 - 1", key, printable(list.dump()));
  }
  return list.get<std::vector<int64_t>>();
}

StoredType type_named(const Json& name) {
  std::string known;
  for (const StoredType& type : kStoredTypes) {
    if (name.is_string() && name.get_ref<const std::string&>() == type.safetensors_name) return type;
    known += fmt::format(" {}", type.safetensors_name);
  }
  refuse("the type {} is not supported; convert the tensor to one of{}", printable(name.dump()), known);
}

Entry parse_entry(const std::string& name, const Json& description) {
  const StoredArray array{type_named(field(description, "dtype")), counts(description, "shape")};
  const std::vector<int64_t> offsets = counts(description, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    refuse("'data_offsets' must be a start and an end, in order");
  array.check_size(offsets[1] - offsets[0]);
  return {name, array, static_cast<uint64_t>(offsets[0]), static_cast<uint64_t>(offsets[1])};
}

std::vector<Entry> entries_in_file_order(const Json& header) {
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == kMetadata) continue;
    entries.push_back(within_tensor(item.key(), [&] { return parse_entry(item.key(), item.value()); }));
  }
  if (entries.size() > kMaxTensorsInFile) HeaderGuard::refuse_count();
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  return entries;
}

/// The format has every byte of the data belong to exactly one tensor.
void check_coverage(const std::vector<Entry>& entries, uint64_t size) {
  uint64_t covered = 0;
  std::string_view previous;
  for (const Entry& entry : entries) {
    within_tensor(entry.name, [&] {
      if (entry.begin < covered) refuse("it overlaps tensor '{}'", printable(previous));
      if (entry.begin > covered) refuse("a hole of {} bytes comes before it", entry.begin - covered);
      if (entry.end > size)
        refuse("truncated: it ends at byte {} of the data, which has {}", entry.end, size);
    });
    covered = entry.end;
    previous = entry.name;
  }
  if (covered < size) refuse("the last {} bytes belong to no tensor", size - covered);
}

size_t bytes_in(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

using Named = const Tensors::value_type*;

/// The header behind its length, padded so that the data starts aligned.
std::string header_for(const std::vector<Named>& tensors, const Metadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header[std::string(kMetadata)] = metadata;
  uint64_t offset = 0;
  for (const Named named : tensors) {
    const auto& [name, tensor] = *named;
    if (name == kMetadata) refuse("safetensors reserves the name '{}'", name);
    Json& entry = header[name];
    entry["dtype"] = std::ranges::find(kStoredTypes, tensor.dtype(), &StoredType::dtype)->safetensors_name;
    entry["shape"] = tensor.shape();
    entry["data_offsets"] = {offset, offset + bytes_in(tensor)};
    offset += bytes_in(tensor);
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    refuse("a tensor's name is not valid UTF-8");
  }
  const uint64_t length = (text.size() + 7) / 8 * 8;
  text.resize(length, ' ');
  return text.insert(0, reinterpret_cast<const char*>(&length), kLengthWidth);
}

}  // namespace

Tensors parse_safetensors(Reader& reader, Metadata* metadata, StoredAs* stored_as) {
  const Json header = read_header(reader);
  const std::vector<Entry> entries = entries_in_file_order(header);
  if (const auto notes = header.find(kMetadata); metadata != nullptr && notes != header.end()) {
    for (const auto& note : notes->items()) {
      if (note.value().is_string()) (*metadata)[note.key()] = note.value().get<std::string>();
    }
  }
  check_coverage(entries, reader.remaining());
  check_fits_in_memory(reader.remaining());
  Tensors tensors;
  for (const Entry& entry : entries) {
    if (stored_as != nullptr && entry.array.type.is_widened())
      (*stored_as)[entry.name] = entry.array.type.integer_name();
    tensors.emplace(entry.name, within_tensor(entry.name, [&] { return entry.array.read(reader); }));
  }
  return tensors;
}

void serialize_safetensors(const Tensors& tensors, const std::function<void(std::string_view)>& write,
                           const Metadata& metadata) {
  for (const auto& [name, tensor] : tensors) require_on_host(name, tensor);
  // The format allows no padding, so widest first is the order that aligns every tensor.
  std::vector<Named> order;
  for (const size_t width : {8, 4, 2, 1}) {
    for (const auto& named : tensors) {
      if (size_of(named.second.dtype()) == width) order.push_back(&named);
    }
  }
  write(header_for(order, metadata));
  for (const Named named : order) {
    const Tensor dense = named->second.is_contiguous() ? named->second : named->second.clone();
    write({static_cast<const char*>(dense.data()), bytes_in(dense)});
  }
}

}  // namespace attnc
