#pragma once

#include <optional>
#include <vector>

#include "attnc/codegen/scan/groups.h"

namespace attnc::scan {

/// The sum over d of `scale * vector(d) * state(d, e)`.
struct Probe {
  enum class Moment : uint8_t {
    Before,   ///< the state as the step finds it
    Decayed,  ///< after the step's decay, but before its writes
    After,
  };

  Expr vector;
  Expr scale;
  Moment moment;
};

/// The outer product `key(d) * value(e)`.
struct Write {
  Expr key;
  Expr value;
};

/// A scan whose step is `state = exp(log_decay) * state + writes`, and which is only read through probes.
struct LinearRule {
  Expr d;
  Expr e;
  /// It may vary along d. It is undefined if nothing decays.
  Expr log_decay;
  std::vector<Write> writes;
  /// What is added to the first write's value, as the delta rule adds -beta * (key . state).
  std::optional<Probe> correction;
  /// One for each of the group's readouts.
  std::vector<Probe> readouts;

  bool decays_by_channel() const { return log_decay.defined() && log_decay.depends_on(d); }
};

/// Multiplies out the update of an isolated group of one scan, and sees whether it has that form. A decay
/// must plainly not be negative, as an exponential or a sigmoid is not.
std::optional<LinearRule> as_linear_rule(const Group& group, const Algorithm& algorithm);

}  // namespace attnc::scan
