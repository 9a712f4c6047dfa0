file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
attnc_layer(codegen ${sources})
target_link_libraries(attnc_codegen PUBLIC attnc::dsl)

# Files that generated code is built on become string literals, as "NAME.text".
file(GLOB_RECURSE texts CONFIGURE_DEPENDS *.inc)
foreach(file IN LISTS texts ITEMS abi.h)
  file(READ ${file} text)
  cmake_path(GET file STEM name)
  file(CONFIGURE OUTPUT ${name}.text CONTENT "R\"text(@text@)text\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
target_include_directories(attnc_codegen PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
