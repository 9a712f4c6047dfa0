#pragma once

// From the user's words to the runtime's values. Each function refuses what it cannot use.

#include "arguments.h"
#include "attnc/dsl/error.h"
#include "attnc/runtime/problem.h"
#include "attnc/runtime/settings.h"

namespace attnc::cli {

inline constexpr std::string_view kReferenceTarget = "reference";

/// The spec, with the gradients that are asked for.
Variant variant_of(const Request& request);

/// `name` as the spec spells it, if it is that of an option, a dimension or an input in other letter case.
std::string respell(const std::string& name, const Variant& variant);

/// The same for each name of some options or tensors. Refuses two spellings of one name.
template <typename Named>
Named respell_all(const Named& given, const Variant& variant) {
  Named all;
  for (const auto& [name, value] : given) {
    const auto [entry, is_new] = all.emplace(respell(name, variant), value);
    if (!is_new) refuse("'{}' is given twice, in different letter case", entry->first);
  }
  return all;
}

/// The pins, target and threads. The target may be kReferenceTarget, which no Kernel takes.
Settings settings_of(const Arguments& arguments);
/// As settings_of, for a command that needs a compiled kernel.
Settings kernel_settings_of(const Arguments& arguments);

/// A request for each combination of the values in lists such as `-D kv_len=1024,8192`.
std::vector<Request> expand_lists(const Request& request);

/// The dimensions and their values.
Options dimensions_of(const Problem& problem);

/// A request that brings no tensors, at the dimensions that it names and otherwise the spec's examples.
struct Example {
  Variant variant;
  /// The request's own, and the dimensions that numbers in `--with` set.
  Options options;
  Problem problem;
  /// What the variant was given.
  Config config;

  static Example of(const Request& request, const Options& pins);

  /// The problem as a Kernel meets it. Real tensors cannot tell a dimension that is 1 from a broadcast axis.
  Problem as_called() const;
  /// Throws an Error if the tensors alone outgrow the machine, rather than letting the system kill attnc.
  void require_memory() const;
  /// The spec and its dimensions, as in "merge part_count=4 rows=256 value_dim=64".
  std::string title() const;
};

}  // namespace attnc::cli
