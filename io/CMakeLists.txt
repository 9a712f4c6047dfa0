attnc_layer(io)
find_package(PkgConfig REQUIRED)
# Debian's CMake package for libzip insists on its command-line tools, so pkg-config finds it.
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
target_link_libraries(attnc_io PUBLIC attnc::dsl PRIVATE nlohmann_json::nlohmann_json PkgConfig::libzip)
