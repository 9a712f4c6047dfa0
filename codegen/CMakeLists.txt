file(GLOB target_sources CONFIGURE_DEPENDS gradient/*.cpp host/*.cpp cpu/*.cpp cuda/*.cpp)
attnc_layer(codegen ${target_sources})
target_link_libraries(attnc_codegen PUBLIC attnc::dsl)

# Files that generated code is built on become string literals, as "NAME.text".
foreach(file abi.h host/scalars.inc host/calls.inc cuda/launches.inc
             cuda/prelude/numbers.inc cuda/prelude/accesses.inc cuda/prelude/threads.inc cuda/prelude/matrices.inc
             cpu/prelude/vectors.inc cpu/prelude/memory.inc cpu/prelude/math.inc cpu/prelude/tasks.inc)
  file(READ ${file} text)
  cmake_path(GET file STEM name)
  file(CONFIGURE OUTPUT ${name}.text CONTENT "R\"text(@text@)text\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
target_include_directories(attnc_codegen PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
