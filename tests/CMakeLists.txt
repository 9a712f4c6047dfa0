find_package(GTest REQUIRED)

# Builds tests/NAME/*.cpp into one program, linked with the given libraries.
function(attnc_tests name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name}_tests PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()
attnc_tests(runtime attnc::runtime)
find_package(ZLIB REQUIRED)
attnc_tests(io attnc::io ZLIB::ZLIB)
