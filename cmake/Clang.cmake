# Finds Clang and LLVM 19, and offers them as the target attnc::clang.

# Distributions install several versions side by side, and the default one is often older.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_package(Clang REQUIRED CONFIG HINTS ${LLVM_INSTALL_PREFIX})

# The shared libraries link in no time and start in about 25 ms. Their symbols carry a version, so
# they also live in peace beside another copy of LLVM, as in a Python process.
add_library(attnc::clang INTERFACE IMPORTED)
target_include_directories(attnc::clang INTERFACE ${LLVM_INCLUDE_DIRS} ${CLANG_INCLUDE_DIRS})
target_link_libraries(attnc::clang INTERFACE clang-cpp LLVM)
if(NOT LLVM_ENABLE_ASSERTIONS)
  # Some of their classes have more members without NDEBUG, so the headers must match the libraries.
  target_compile_definitions(attnc::clang INTERFACE NDEBUG)
endif()
