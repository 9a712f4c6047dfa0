attnc_layer(dsl)
target_link_libraries(attnc_dsl PUBLIC fmt::fmt)
