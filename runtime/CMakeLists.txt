find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(nettle REQUIRED IMPORTED_TARGET nettle)

file(GLOB sources CONFIGURE_DEPENDS cache/*.cpp call/*.cpp check/*.cpp cuda/*.cpp tune/*.cpp)
attnc_layer(runtime cpu/deputy.cpp cpu/host.cpp ${sources})
target_link_libraries(attnc_runtime
  PUBLIC attnc::codegen attnc::io
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::nettle Threads::Threads ${CMAKE_DL_LIBS})

# Only these files may use LLVM and OpenMP.
if(ATTNC_CPU)
  include(${PROJECT_SOURCE_DIR}/cmake/Clang.cmake)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_sources(attnc_runtime PRIVATE cpu/compiler.cpp cpu/executable.cpp cpu/identify.cpp cpu/jit.cpp cpu/loader.cpp)
  target_link_libraries(attnc_runtime PRIVATE attnc::clang OpenMP::OpenMP_CXX)
else()
  target_sources(attnc_runtime PRIVATE cpu/without_llvm.cpp)
endif()

if(ATTNC_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # This check reads the bytes before a called function, and a kernel may start its mapping.
  target_compile_options(attnc_runtime PUBLIC -fno-sanitize=function)
endif()
