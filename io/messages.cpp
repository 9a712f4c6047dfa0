#include "attnc/io/messages.h"

namespace attnc {

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 160;
  std::string result;
  for (const char c : text.substr(0, kLongest)) {
    result += c >= ' ' && c <= '~' ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  }
  return text.size() > kLongest ? result + "..." : result;
}

void refuse_pickle() {
  refuse(
      "this is a Python pickle, as torch.save writes, and only Python can read it; save the tensors with "
      "safetensors.torch.save_file({{\"q\": q, ...}}, path)");
}

}  // namespace attnc
