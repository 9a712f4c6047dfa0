#include "attnc/runtime/recipe.h"

#include "attnc/runtime/cache/digest.h"

namespace attnc {
namespace {

/// Leads with the length, so that no two sequences of fields run together into the same text.
std::string field(const std::string& text) { return std::to_string(text.size()) + ':' + text; }

std::string field(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += field(word);
  return field(text);
}

}  // namespace

std::string cache_key(const Recipe& recipe) {
  return digest(field(recipe.source) + field(recipe.compiler) + field(recipe.flags) + field(recipe.target));
}

}  // namespace attnc
