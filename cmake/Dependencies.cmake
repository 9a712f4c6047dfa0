# Finds all that the build needs, and names everything that is missing at once.

set(lacking "")
set(lacking_packages "")
macro(attnc_need found what)
  if(NOT ${found})
    string(APPEND lacking "\n   - ${what}")
    list(APPEND lacking_packages ${ARGN})
  endif()
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  attnc_need(FALSE "GCC 12 or later, named in CXX, where this is GCC ${CMAKE_CXX_COMPILER_VERSION}" g++-12)
endif()
find_package(Threads REQUIRED)
find_package(fmt QUIET)
attnc_need(fmt_FOUND "fmt" libfmt-dev)
find_package(nlohmann_json QUIET)
attnc_need(nlohmann_json_FOUND "nlohmann's JSON library" nlohmann-json3-dev)
find_package(CLI11 QUIET)
attnc_need(CLI11_FOUND "CLI11" libcli11-dev)

# Debian's CMake package for libzip insists on its command-line tools, so pkg-config finds it.
find_package(PkgConfig QUIET)
attnc_need(PKG_CONFIG_FOUND "pkg-config" pkg-config)
pkg_check_modules(libzip QUIET IMPORTED_TARGET libzip)
attnc_need(libzip_FOUND "libzip" libzip-dev)
pkg_check_modules(nettle QUIET IMPORTED_TARGET nettle)
attnc_need(nettle_FOUND "Nettle" nettle-dev)

if(ATTNC_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
  attnc_need(Python_FOUND "Python 3.11 or later, with its headers" python3-dev)
  # NumPy's headers serve every Python, so they stay when a wheel is made for one that lacks NumPy.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import numpy; print(numpy.get_include())"
                  OUTPUT_VARIABLE numpy_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(ATTNC_NUMPY_HEADERS numpy/npy_2_compat.h HINTS ${numpy_folder})
  attnc_need(ATTNC_NUMPY_HEADERS "NumPy 2's headers, which `pip install numpy` brings")
endif()

set(without_cpu "")
if(ATTNC_CPU)
  # Distributions install several versions side by side, and the default one is often older.
  find_package(LLVM 19.1 QUIET CONFIG HINTS /usr/lib/llvm-19)
  attnc_need(LLVM_FOUND "LLVM 19" llvm-19-dev)
  find_path(ATTNC_CLANG_HEADERS clang/Frontend/CompilerInstance.h PATHS ${LLVM_INCLUDE_DIRS} NO_DEFAULT_PATH)
  attnc_need(ATTNC_CLANG_HEADERS "Clang 19's headers" libclang-19-dev)
  find_library(ATTNC_CLANG_LIBRARY clang-cpp PATHS ${LLVM_LIBRARY_DIRS} NO_DEFAULT_PATH)
  attnc_need(ATTNC_CLANG_LIBRARY "Clang 19's library, libclang-cpp" libclang-cpp19-dev)
  find_package(OpenMP QUIET COMPONENTS CXX)
  attnc_need(OpenMP_FOUND "OpenMP for this compiler" libomp-19-dev)
  if(NOT ATTNC_CLANG_HEADERS OR NOT ATTNC_CLANG_LIBRARY OR NOT OpenMP_FOUND)
    string(CONCAT without_cpu "\nKernels for a GPU need no LLVM, Clang or OpenMP. To build for those alone, add\n"
                  "   -DATTNC_CPU=OFF for CMake, or -Ccmake.define.ATTNC_CPU=OFF for pip")
  endif()
endif()

if(lacking)
  list(JOIN lacking_packages " " lacking_packages)
  message(FATAL_ERROR "attnc cannot be built here, since these are missing:${lacking}\n"
                      "On Debian and Ubuntu, this installs them:\n   apt-get install ${lacking_packages}${without_cpu}")
endif()
if(ATTNC_CPU)
  include(${CMAKE_CURRENT_LIST_DIR}/Clang.cmake)
endif()
