#include <cctype>
#include <map>
#include <utility>

#include "attnc/codegen/emit/c_printer.h"
#include "attnc/dsl/error.h"
#include "attnc/specs/catalogue.h"
#include "codegen/variants.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

/// How often each identifier stands on its own, not after a dot, in the structs whose members are a spec's
/// names.
std::map<std::string, int> identifiers_beside_names(const Variant& variant, const Config& config,
                                                    const Settings& settings) {
  const Planner planner(Problem::example(variant, config), settings);
  const std::string source = planner.source(planner.plan());
  const auto is_word = [&](size_t n) { return std::isalnum(source[n]) != 0 || source[n] == '_'; };
  std::map<std::string, int> counts;
  for (size_t n = source.find("struct Arguments"), end = source.find("int dispatch("); n < end; ++n) {
    if (source.compare(n, 2, "//") == 0) n = source.find('\n', n);
    if (source[n] == '"') n = source.find('"', n + 1);
    if (std::isalpha(source[n]) == 0 || is_word(n - 1) || source[n - 1] == '.') continue;
    const size_t start = n;
    while (is_word(n + 1)) ++n;
    ++counts[source.substr(start, n + 1 - start)];
  }
  return counts;
}

/// Adds an unused parameter for each identifier. Generated code must then mention each once, to declare it.
void expect_to_be_free(std::vector<std::string> words, const Variant& variant, const Config& config,
                       const Settings& settings) {
  const Variant crowded{variant.name, "", [&](Spec& s) {
                          variant.define(s);
                          std::erase_if(words, [&](const std::string& word) {
                            try {
                              s.param(word, 0);
                              return false;
                            } catch (const UserError&) {
                              return true;  // The spec has that name already.
                            }
                          });
                        }};
  std::map<std::string, int> uses = identifiers_beside_names(crowded, config, settings);
  for (const std::string& word : words) EXPECT_EQ(uses[c_name(word)], 1) << word << " in " << variant.name;
}

void expect_every_identifier_to_be_free(const Variant& variant, const Config& config,
                                        const Settings& settings) {
  const auto counts = identifiers_beside_names({variant.name, "", variant.define}, config, settings);
  EXPECT_GT(counts.size(), 20);
  // A spec may have only so many parameters.
  constexpr size_t kAtOnce = 240;
  std::vector<std::string> words;
  for (const auto& [word, count] : counts) {
    words.push_back(word);
    if (words.size() == kAtOnce) expect_to_be_free(std::exchange(words, {}), variant, config, settings);
  }
  expect_to_be_free(words, variant, config, settings);
}

TEST(Names, NoIdentifierOfGeneratedCodeCanClashWithASpecs) {
  const Schedule mixed = Schedule::parse("lanes=mixed splits=2");
  for (const Variant& variant : specs::all()) {
    expect_every_identifier_to_be_free(variant, {{{"dtype", "bf16"}}}, {mixed, "cpu:avx512_bf16"});
    expect_every_identifier_to_be_free(variant, {{{"dtype", "f16"}}}, {mixed, "cpu:avx2"});
  }
  for (const Variant& variant : user_variants()) expect_every_identifier_to_be_free(variant, {}, {mixed});
}

}  // namespace
}  // namespace attnc::testing
