// Any bytes are either refused, or give tensors whose every element can be read and written back.

#include "attnc/io/tensor_files.h"

#include "attnc/dsl/error.h"
#include "attnc/io/npy.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace attnc;
  const std::string bytes(data, data + size);
  Tensors tensors;
  try {
    Reader reader(bytes);
    Metadata metadata;
    tensors =
        bytes.starts_with("\x93NUMPY") ? Tensors{{"x", parse_npy(reader)}} : parse_tensors(reader, &metadata);
  } catch (const UserError&) {
    return 0;
  }
  for (const auto& [name, tensor] : tensors) {
    std::string saved;
    serialize_safetensors({{"x", tensor}}, [&](std::string_view piece) { saved += piece; });
    if (describe(parse_tensors(Reader(saved)).at("x")) != describe(tensor))
      internal_error("a tensor changed its form");
  }
  return 0;
}
