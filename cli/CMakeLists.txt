find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(attnc ${sources})
target_link_libraries(attnc PRIVATE attnc::runtime attnc::specs CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(attnc PRIVATE ATTNC_VERSION="${PROJECT_VERSION}")
set_target_properties(attnc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Parsing takes microseconds, and optimising the parsers' templates takes many seconds.
target_compile_options(attnc PRIVATE -O0)
