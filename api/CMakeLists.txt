# The one library that programs link: every layer, and what needs all of them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(attnc_library SHARED ${sources})
add_library(attnc::attnc ALIAS attnc_library)
foreach(layer IN LISTS ATTNC_LAYERS)
  target_sources(attnc_library PRIVATE $<TARGET_OBJECTS:attnc_${layer}>)
  target_link_libraries(attnc_library PRIVATE attnc::${layer})
endforeach()

# The build folder has the shape of an installation, so the library finds its headers in the same way in both.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/attnc)
foreach(layer IN LISTS ATTNC_LAYERS ITEMS api)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${layer} ${PROJECT_BINARY_DIR}/include/attnc/${layer} SYMBOLIC)
endforeach()
target_include_directories(attnc_library PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
                                                $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(attnc_library PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json)
target_compile_features(attnc_library PUBLIC cxx_std_20)
target_compile_definitions(attnc_library PRIVATE ATTNC_VERSION="${PROJECT_VERSION}" ATTNC_COMPILER="${CMAKE_CXX_COMPILER}")
# Its calls to itself need no lookup, and other threads may be running kernels when a host unloads it.
target_link_options(attnc_library PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
set_target_properties(attnc_library PROPERTIES OUTPUT_NAME attnc EXPORT_NAME attnc CXX_VISIBILITY_PRESET hidden
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# A wheel cannot hold the links that a version needs.
if(NOT SKBUILD)
  set_target_properties(attnc_library PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
