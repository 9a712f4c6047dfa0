cmake_minimum_required(VERSION 3.22)
# LLVM's CMake package probes with the C compiler.
project(attnc VERSION 0.1.0 LANGUAGES C CXX)

option(ATTNC_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(ATTNC_CPU "Run kernels on the CPU, which needs LLVM and OpenMP" ON)
option(ATTNC_PYTHON "Build the Python package, which needs nanobind and NumPy" OFF)
option(ATTNC_SANITIZE "Run everything, generated kernels included, under ASan and UBSan" OFF)
option(ATTNC_WERROR "Treat warnings as errors" OFF)

include(GNUInstallDirs)
include(cmake/Layers.cmake)
include(cmake/AttncKernel.cmake)
include(cmake/Dependencies.cmake)

set(ATTNC_LAYERS dsl io specs codegen runtime)
foreach(folder IN LISTS ATTNC_LAYERS ITEMS api cli examples)
  add_subdirectory(${folder})
endforeach()
if(ATTNC_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/Install.cmake)

if(ATTNC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
