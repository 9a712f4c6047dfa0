# Offers LLVM in two parts, so that a process pays for the compiler only when it compiles.

add_library(attnc::llvm_headers INTERFACE IMPORTED)
target_include_directories(attnc::llvm_headers INTERFACE ${LLVM_INCLUDE_DIRS})
if(NOT LLVM_ENABLE_ASSERTIONS)
  # Some of its classes have more members without NDEBUG, so the headers must match the libraries.
  target_compile_definitions(attnc::llvm_headers INTERFACE NDEBUG)
endif()

# What identifies the processor and loads a compiled kernel. It comes to under 3 MB, and stays private to the library.
add_library(attnc::llvm_loader INTERFACE IMPORTED)
target_link_libraries(attnc::llvm_loader INTERFACE attnc::llvm_headers LLVMOrcJIT LLVMTargetParser)
target_link_options(attnc::llvm_loader INTERFACE LINKER:--gc-sections,--as-needed)
if(NOT ATTNC_SANITIZE)
  # This would hide a sanitizer's allocator from the other libraries too.
  target_link_options(attnc::llvm_loader INTERFACE LINKER:--exclude-libs,ALL)
endif()
if(LLVM_ENABLE_ZSTD AND NOT TARGET zstd::libzstd_shared)
  # Debian's LLVM asks for this package without installing it, and the library alone will do.
  add_library(zstd::libzstd_shared INTERFACE IMPORTED)
  target_link_libraries(zstd::libzstd_shared INTERFACE -l:libzstd.so.1)
endif()

# The compiler. The shared libraries link in no time and start in about 25 ms. Their symbols carry a version, so they
# also live in peace beside another copy of LLVM, such as Triton's.
add_library(attnc::clang INTERFACE IMPORTED)
target_link_libraries(attnc::clang INTERFACE attnc::llvm_headers ${ATTNC_CLANG_LIBRARY} LLVM)

# A program that links the layers themselves, as a test does, finds the compiler's plug-in on its search path.
list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR}/lib)
