# What `cmake --install` puts in place. The result can be moved: nothing in it names the prefix.
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(attnc PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_target_properties(attnc_library PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS attnc attnc_library EXPORT attnc)

# A header is public if it marks its declarations for export, is part of the catalogue, or is what generated code shares.
foreach(layer IN LISTS ATTNC_LAYERS ITEMS api)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${layer}/*.h)
  foreach(header IN LISTS headers)
    file(STRINGS ${header} mark REGEX "^#pragma GCC visibility push")
    if(mark OR header MATCHES "^(specs/.*|codegen/abi.h)$")
      cmake_path(GET header PARENT_PATH folder)
      install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/attnc/${folder})
    endif()
  endforeach()
endforeach()
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/attnc)
install(EXPORT attnc NAMESPACE attnc:: FILE attncTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(attncConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/attncConfig.cmake cmake/AttncKernel.cmake ${PROJECT_BINARY_DIR}/attncConfigVersion.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/attnc.pc.in attnc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/attnc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
