#pragma once

#include <cstddef>
#include <utility>

#include "attnc/runtime/cuda/library.h"

/// The part of NVRTC's API that attnc uses. It is declared here, so that no toolkit is needed to build.
namespace attnc::cuda {

/// Throws an Error that names the function and the result, unless that is 0.
void check_nvrtc(int result, const char* function);

template <typename... Args>
class NvrtcFunction : public Symbol<int(Args...)> {
 public:
  using Symbol<int(Args...)>::Symbol;

  void operator()(Args... args) const { check_nvrtc(this->unchecked(args...), this->name()); }
};

struct Nvrtc {
  Library library;

  Symbol<const char*(int)> get_error_string{library, "nvrtcGetErrorString"};
  NvrtcFunction<int*, int*> get_version{library, "nvrtcVersion"};
  NvrtcFunction<int*> get_num_supported_archs{library, "nvrtcGetNumSupportedArchs"};
  NvrtcFunction<int*> get_supported_archs{library, "nvrtcGetSupportedArchs"};

  /// The program, its source and name, and the number, texts and names of its headers.
  NvrtcFunction<void**, const char*, const char*, int, const char* const*, const char* const*> create_program{
      library, "nvrtcCreateProgram"};
  NvrtcFunction<void**> destroy_program{library, "nvrtcDestroyProgram"};
  NvrtcFunction<void*, int, const char* const*> compile_program{library, "nvrtcCompileProgram"};

  NvrtcFunction<void*, size_t*> get_program_log_size{library, "nvrtcGetProgramLogSize"};
  NvrtcFunction<void*, char*> get_program_log{library, "nvrtcGetProgramLog"};
  NvrtcFunction<void*, size_t*> get_ptx_size{library, "nvrtcGetPTXSize"};
  NvrtcFunction<void*, char*> get_ptx{library, "nvrtcGetPTX"};
  NvrtcFunction<void*, size_t*> get_cubin_size{library, "nvrtcGetCUBINSize"};
  NvrtcFunction<void*, char*> get_cubin{library, "nvrtcGetCUBIN"};

  /// The major and the minor number.
  std::pair<int, int> version() const;
};

/// The library, opened at the first call: the first of nvrtc_candidates() that loads. Throws an Error if
/// there is none.
const Nvrtc& nvrtc();

}  // namespace attnc::cuda
