#pragma once

#include <string>
#include <string_view>

#include "attnc/dsl/error.h"

#pragma GCC visibility push(default)

namespace attnc {

/// Text from a file, made fit for a message: cut short, with anything but plain ASCII escaped.
std::string printable(std::string_view text);

/// Runs `action`, and puts `place` in front of the message of any refusal.
template <typename Action>
auto within(std::string_view place, const Action& action) {
  try {
    return action();
  } catch (const UserError& error) {
    refuse(error.kind(), "{}: {}", place, error.what());
  }
}

template <typename Action>
auto within_tensor(std::string_view name, const Action& action) {
  return within(fmt::format("tensor '{}'", printable(name)), action);
}

/// Refuses what torch.save and pickle write, and says how to save the tensors instead.
[[noreturn]] void refuse_pickle();

}  // namespace attnc

#pragma GCC visibility pop
