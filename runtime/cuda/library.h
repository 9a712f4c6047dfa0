#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "attnc/dsl/error.h"

namespace attnc::cuda {

/// A shared library that is opened at run time, so that one program serves machines with and without it. It
/// is never closed.
class Library {
 public:
  /// Opens the first of `names` that loads. Otherwise throws an Error that says `complaint`, and why.
  Library(const std::vector<std::string>& names, std::string_view complaint);

  /// The address of a function, or null.
  void* find(const char* symbol) const;
  /// The file, with its links followed.
  const std::filesystem::path& path() const { return path_; }

 private:
  void* handle_ = nullptr;
  std::filesystem::path path_;
};

/// A function of a library. One that the library lacks is an Error only when it is called.
template <typename Signature>
class Symbol;

template <typename Result, typename... Args>
class Symbol<Result(Args...)> {
 public:
  using Type = Result(Args...);

  Symbol(const Library& library, const char* name)
      : library_(library), name_(name), address_(reinterpret_cast<Type*>(library.find(name))) {}

  Result unchecked(Args... args) const {
    if (address_ == nullptr)
      throw Error(
          fmt::format("'{}' lacks {}; attnc needs CUDA 12 or later", library_.path().string(), name_));
    return address_(args...);
  }
  const char* name() const { return name_; }

 private:
  const Library& library_;
  const char* name_;
  Type* address_;
};

}  // namespace attnc::cuda
