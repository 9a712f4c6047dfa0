#pragma once

// Tensors in and out of files. A damaged file, or one past a limit, is a UserError that names the file and
// the tensor. Tensors that are read own their memory, which is aligned.

#include <filesystem>

#include "attnc/dsl/tensor.h"
#include "attnc/io/reader.h"
#include "attnc/io/safetensors.h"

#pragma GCC visibility push(default)

namespace attnc {

/// Reads a safetensors or .npz file. The content decides which it is, whatever the suffix. `metadata`, if
/// given, gets the text that a safetensors file has besides.
Tensors read_tensors(const std::filesystem::path& path, Metadata* metadata = nullptr,
                     StoredAs* stored_as = nullptr);

/// As read_tensors, from any source: `parse_tensors(Reader(bytes))` parses memory.
Tensors parse_tensors(Reader reader, Metadata* metadata = nullptr, StoredAs* stored_as = nullptr);

/// Reads the one array of a .npy file. `stored_as` gets its type's name if that is widened.
Tensor read_npy(const std::filesystem::path& path, std::string* stored_as = nullptr);

/// Writes tensors of any strides. On failure nothing is left behind, and an older file is kept.
void write_safetensors(const std::filesystem::path& path, const Tensors& tensors,
                       const Metadata& metadata = {});

/// The same, but a name that ends in .npz or .npy, in any letter case, gets that format. Those cannot hold
/// bf16 or fp8, and a .npy file holds one tensor.
void write_tensors(const std::filesystem::path& path, const Tensors& tensors);

}  // namespace attnc

#pragma GCC visibility pop
