add_executable(attnc_demo demo.cpp)
target_link_libraries(attnc_demo PRIVATE attnc::attnc)
set_target_properties(attnc_demo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
