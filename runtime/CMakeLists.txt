include(${PROJECT_SOURCE_DIR}/cmake/Clang.cmake)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Only cpu/ may use LLVM.
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp)
attnc_layer(runtime ${cpu_sources} ${cuda_sources})
target_link_libraries(attnc_runtime
  PUBLIC attnc::codegen attnc::io
  PRIVATE attnc::clang nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

if(ATTNC_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # This check reads the bytes before a called function, and a kernel may start its mapping.
  target_compile_options(attnc_runtime PUBLIC -fno-sanitize=function)
endif()
