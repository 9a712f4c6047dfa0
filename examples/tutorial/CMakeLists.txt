# A project of its own, which builds against an installed attnc.
cmake_minimum_required(VERSION 3.22)
project(attnc_tutorial LANGUAGES C CXX)
find_package(attnc 0.1 REQUIRED)
enable_testing()

function(lesson source library)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${library} m)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endfunction()

lesson(01_first_variant.cpp attnc::attnc)
lesson(02_masks.cpp attnc::attnc)
lesson(03_schedules.cpp attnc::attnc)
lesson(04_gradients.cpp attnc::attnc)

attnc_add_kernel(banded_kernel SPEC banded.cpp OPTIONS heads=2 key_dim=16)
lesson(05_ahead_of_time.c banded_kernel)

lesson(06_host_app.cpp attnc::attnc)
lesson(07_c_api.c attnc::attnc)
