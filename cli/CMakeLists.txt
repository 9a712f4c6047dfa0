file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(attnc ${sources})
target_link_libraries(attnc PRIVATE attnc::attnc CLI11::CLI11 nlohmann_json::nlohmann_json)
add_executable(attnc::cli ALIAS attnc)
set_target_properties(attnc PROPERTIES EXPORT_NAME cli RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Parsing takes microseconds, and optimising the parsers' templates takes many seconds.
target_compile_options(attnc PRIVATE -O0)
