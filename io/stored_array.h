#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "attnc/dsl/tensor.h"
#include "attnc/io/reader.h"

namespace attnc {

/// An element type of the file formats, and the type that it is read as.
struct StoredType {
  std::string_view safetensors_name;
  std::string_view numpy_name;  ///< empty where NumPy has no such type
  size_t width;
  DType dtype;

  bool is_unsigned() const { return safetensors_name.starts_with('U'); }
  /// Whether it is an integer type that attnc lacks, and reads as another.
  bool is_widened() const { return is_unsigned() || width < size_of(dtype); }
  /// An integer type's name, as in "uint8".
  std::string integer_name() const { return (is_unsigned() ? "uint" : "int") + std::to_string(8 * width); }
};

/// The first row with a given `dtype` stores it as it is. Any others are integers that widen to it.
inline constexpr StoredType kStoredTypes[] = {
    {"F64", "f8", 8, DType::F64}, {"F32", "f4", 4, DType::F32},  {"F16", "f2", 2, DType::F16},
    {"BF16", "", 2, DType::BF16}, {"F8_E4M3", "", 1, DType::F8}, {"BOOL", "b1", 1, DType::Bool},
    {"I8", "i1", 1, DType::I8},   {"I32", "i4", 4, DType::I32},  {"I64", "i8", 8, DType::I64},
    {"U8", "u1", 1, DType::I32},  {"I16", "i2", 2, DType::I32},  {"U16", "u2", 2, DType::I32},
    {"U32", "u4", 4, DType::I64}, {"U64", "u8", 8, DType::I64},  {"F8_E5M2", "", 1, DType::E5M2},
};

/// What a file's header says about the elements of one tensor.
struct StoredArray {
  StoredType type;
  Shape shape;
  bool big_endian = false;
  bool column_major = false;

  /// Refuses a shape past the limits, or one whose elements do not fill exactly `bytes`.
  void check_size(uint64_t bytes) const;

  /// Reads the elements into new, aligned memory. Column-major order is kept, as strides.
  Tensor read(Reader& reader) const;
};

/// Refuses to load more bytes than the machine has memory.
void check_fits_in_memory(uint64_t bytes);

}  // namespace attnc
