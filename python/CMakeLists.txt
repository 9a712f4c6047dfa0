find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_DOMAIN attnc NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_link_libraries(_core PRIVATE attnc::attnc)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}"
                                       LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/attnc)

# In a wheel, the package's folder is the prefix of a whole installation.
if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION .)
  return()
endif()

# Otherwise this build folder goes on PYTHONPATH.
file(GLOB parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} attnc/*.py attnc/*.pyi attnc/py.typed attnc/torch)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/attnc/bin)
foreach(part IN LISTS parts)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${part} ${CMAKE_CURRENT_BINARY_DIR}/${part} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/attnc ${CMAKE_CURRENT_BINARY_DIR}/attnc/bin/attnc SYMBOLIC)
