# Gives the library attnc::attnc, the program attnc::cli, and the function attnc_add_kernel().
include(CMakeFindDependencyMacro)
find_dependency(fmt)
include(${CMAKE_CURRENT_LIST_DIR}/attncTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/AttncKernel.cmake)
