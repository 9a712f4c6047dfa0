# Compiler settings, and the rule that keeps dependencies pointing one way.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The time goes into generated kernels, so the compiler itself is built for a short build.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")
# Most of a file's time goes into headers, so files are compiled in batches. A name that is private to a file must
# therefore be unique in its target and namespace.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile files in batches")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12 CACHE STRING "The files in a batch, or 0 for a whole target")

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# GCC takes the files of a batch for headers.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# GCC 12 takes a map for uninitialised when a designated initialiser leaves it out.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>)
if(ATTNC_WERROR)
  add_compile_options(-Werror)
endif()
if(ATTNC_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  add_compile_definitions(ATTNC_SANITIZE)
endif()

# Builds the current folder as the library attnc::NAME, from its own sources and any that are listed.
#
# Its headers are reached as "attnc/NAME/..." through a link that only its dependents have on their
# include path, so an include against the layering fails to build.
function(attnc_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root}/attnc)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/attnc/${name} SYMBOLIC)
  add_library(attnc_${name} STATIC ${sources} ${ARGN})
  add_library(attnc::${name} ALIAS attnc_${name})
  target_include_directories(attnc_${name} PUBLIC ${root})
  target_compile_features(attnc_${name} PUBLIC cxx_std_20)
  # The language and the catalogue are public throughout. The other layers export only what their headers mark.
  if(NOT name MATCHES "dsl|specs")
    set_target_properties(attnc_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  endif()
  # Optimising the sanitizers' checks takes minutes, and pays only where the reference and the fuzzers spend their time.
  if(ATTNC_SANITIZE AND NOT name MATCHES "dsl|io")
    target_compile_options(attnc_${name} PRIVATE -O0)
  endif()
endfunction()
