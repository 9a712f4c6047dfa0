#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

#include "attnc/dsl/error.h"

namespace attnc::testing {

/// Whether `action` throws a UserError whose message contains each of `texts`.
inline ::testing::AssertionResult is_refused(const std::function<void()>& action,
                                             std::initializer_list<std::string_view> texts) {
  try {
    action();
  } catch (const UserError& error) {
    for (const std::string_view text : texts) {
      if (std::string_view(error.what()).find(text) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "\"" << text << "\" is missing from: " << error.what();
      }
    }
    return ::testing::AssertionSuccess();
  } catch (const std::exception& error) {
    return ::testing::AssertionFailure() << "the exception is not a UserError: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace attnc::testing

/// Expects `statement` to throw a UserError whose message contains each of the texts that follow.
#define EXPECT_REFUSED(statement, ...) \
  EXPECT_TRUE(::attnc::testing::is_refused([&] { statement; }, {__VA_ARGS__}))
