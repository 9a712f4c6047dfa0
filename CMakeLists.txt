cmake_minimum_required(VERSION 3.22)
# Clang's CMake package probes with the C compiler.
project(attnc VERSION 0.1.0 LANGUAGES C CXX)

option(ATTNC_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(ATTNC_CPU "Run kernels on the CPU, which needs LLVM and OpenMP" ON)
option(ATTNC_SANITIZE "Run everything, generated kernels included, under ASan and UBSan" OFF)
option(ATTNC_WERROR "Treat warnings as errors" OFF)

include(cmake/Layers.cmake)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_subdirectory(dsl)
add_subdirectory(io)
add_subdirectory(specs)
add_subdirectory(codegen)
add_subdirectory(runtime)
add_subdirectory(cli)
add_subdirectory(examples)

if(ATTNC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
