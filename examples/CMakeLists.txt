add_executable(attnc_demo demo.cpp)
target_link_libraries(attnc_demo PRIVATE attnc::attnc)
set_target_properties(attnc_demo PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The tutorial is a project of its own. This target is never built: it tells the linter and editors its flags.
file(GLOB lessons tutorial/*.cpp tutorial/07_*.c)
add_library(attnc_tutorial OBJECT EXCLUDE_FROM_ALL ${lessons})
target_link_libraries(attnc_tutorial PRIVATE attnc::attnc)
set_target_properties(attnc_tutorial PROPERTIES UNITY_BUILD OFF)
