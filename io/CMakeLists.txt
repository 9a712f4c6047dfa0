attnc_layer(io)
target_link_libraries(attnc_io PUBLIC attnc::dsl PRIVATE nlohmann_json::nlohmann_json PkgConfig::libzip)
