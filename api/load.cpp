#include "attnc/api/load.h"

#include "attnc/api/spec_module.h"
#include "attnc/codegen/gradient.h"
#include "attnc/io/file.h"
#include "attnc/io/messages.h"
#include "attnc/io/spec_json.h"
#include "attnc/specs/catalogue.h"

namespace attnc {

Variant load_variant(const std::string& spec) {
  const std::string suffix = suffix_of(spec);
  if (suffix == ".cpp" || suffix == ".cc" || suffix == ".cxx") return compile_variant(spec);
  if (suffix == ".json") {
    const std::string text = read_file(spec, kMaxSpecBytes);
    return within(fmt::format("'{}'", spec), [&] { return variant_from_json(text); });
  }
  if (spec.find_first_of("/.") != std::string::npos)
    refuse("'{}' is not a spec's name, a .cpp file or a .json file", spec);
  return specs::find(spec);
}

Variant variant_from_json(std::string_view text) {
  const SavedSpec saved = spec_from_json(text);
  return saved.grad.empty() ? saved.variant : with_gradients(saved.variant, saved.grad, saved.pass);
}

}  // namespace attnc
