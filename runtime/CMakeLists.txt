file(GLOB sources CONFIGURE_DEPENDS cache/*.cpp call/*.cpp check/*.cpp cuda/*.cpp tune/*.cpp)
attnc_layer(runtime cpu/deputy.cpp cpu/host.cpp ${sources})
target_link_libraries(attnc_runtime
  PUBLIC attnc::codegen attnc::io
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::nettle Threads::Threads ${CMAKE_DL_LIBS})

# Only these files may use LLVM and OpenMP.
if(ATTNC_CPU)
  target_sources(attnc_runtime PRIVATE cpu/compiler.cpp cpu/executable.cpp cpu/identify.cpp cpu/jit.cpp cpu/loader.cpp)
  target_link_libraries(attnc_runtime PRIVATE attnc::llvm_loader OpenMP::OpenMP_CXX)

  add_library(attnc_clang MODULE cpu/clang/plugin.cpp)
  target_link_libraries(attnc_clang PRIVATE attnc::clang)
  set_target_properties(attnc_clang PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                                               CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(attnc_runtime attnc_clang)
  install(TARGETS attnc_clang LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

  # Never built. It gives the linter this file's flags.
  add_library(attnc_without_llvm OBJECT EXCLUDE_FROM_ALL cpu/without_llvm.cpp)
  target_link_libraries(attnc_without_llvm PRIVATE attnc_runtime)
else()
  target_sources(attnc_runtime PRIVATE cpu/without_llvm.cpp)
endif()

if(ATTNC_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # This check reads the bytes before a called function, and a kernel may start its mapping.
  target_compile_options(attnc_runtime PUBLIC -fno-sanitize=function)
endif()
