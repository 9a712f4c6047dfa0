// Any text is either refused, or gives a spec that can be printed, saved, and loaded to the same maths.

#include "attnc/io/spec_json.h"

#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace attnc;
  SavedSpec saved;
  try {
    saved = spec_from_json({reinterpret_cast<const char*>(data), size});
  } catch (const UserError&) {
    return 0;
  }
  Algorithm algorithm = saved.variant.instantiate({});
  print_signature(algorithm);
  // Saving asks the spec about every type, which is too slow to do each time.
  const Variant fixed{.derive = [&](const Config& config) {
    if (!config.inputs.empty()) refuse("it has one type");
    return algorithm;
  }};
  const Algorithm again = spec_from_json(spec_to_json(fixed)).variant.instantiate({});
  if (print_definitions(again) != print_definitions(algorithm))
    internal_error("a spec changed when it was saved");
  return 0;
}
