# Each FAMILY.cpp defines FAMILY_variants(), so a new file joins the catalogue with no other change.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM families catalogue.cpp)
list(TRANSFORM families REPLACE "(.*)\\.cpp" "ATTNC_FAMILY(\\1)")
list(JOIN families "\n" families)
file(CONFIGURE OUTPUT families.inc CONTENT "${families}\n")

file(GLOB blocks CONFIGURE_DEPENDS blocks/*.cpp)
attnc_layer(specs ${blocks})
target_include_directories(attnc_specs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(attnc_specs PUBLIC attnc::dsl)
