execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

# From 3.12 on, one module serves every version. On Linux, the stable ABI needs only the usual headers.
if(NOT TARGET Python::SABIModule)
  add_library(Python::SABIModule INTERFACE IMPORTED)
endif()

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_DOMAIN attnc NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_link_libraries(_core PRIVATE attnc::attnc)
target_include_directories(_core SYSTEM PRIVATE ${ATTNC_NUMPY_HEADERS})
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}"
                                       LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/attnc)

# In a wheel, the package's folder is the prefix of a whole installation.
install(TARGETS _core LIBRARY DESTINATION . COMPONENT wheel EXCLUDE_FROM_ALL)
# attnc's headers include fmt's, which a .cpp spec must therefore find on a machine without them.
find_path(ATTNC_FMT_HEADERS fmt/core.h HINTS ${fmt_DIR}/../../../include)
install(DIRECTORY ${ATTNC_FMT_HEADERS}/fmt TYPE INCLUDE COMPONENT wheel EXCLUDE_FROM_ALL)
if(SKBUILD)
  return()
endif()

# Otherwise this build folder goes on PYTHONPATH.
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} attnc/*.py attnc/*.pyi attnc/py.typed attnc/torch
     attnc/transformers attnc/flash_attn)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/attnc/bin)
foreach(part IN LISTS parts)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${part} ${CMAKE_CURRENT_BINARY_DIR}/${part} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/attnc ${CMAKE_CURRENT_BINARY_DIR}/attnc/bin/attnc SYMBOLIC)
