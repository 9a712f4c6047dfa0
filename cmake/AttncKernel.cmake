# attnc_add_kernel(NAME SPEC spec [TARGET target] [PASS pass] [OPTIONS key=value...] [SCHEDULE key=value...]
#                  [WITH input...] [GRAD input...] [DEPENDS file...])
#
# Runs `attnc gen` at build time, and makes a static library NAME of the result, whose header is "NAME.h". The library
# needs neither attnc nor LLVM. DEPENDS lists the headers that a spec's own file includes.
function(attnc_add_kernel name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SPEC;TARGET;PASS" "OPTIONS;SCHEDULE;WITH;GRAD;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SPEC)
    message(FATAL_ERROR "attnc_add_kernel(${name}) needs SPEC, and takes TARGET, PASS, OPTIONS, SCHEDULE, WITH, GRAD "
                        "and DEPENDS. It was given: ${ARGN}")
  endif()
  if(arg_SPEC MATCHES "\\.(cpp|cc|cxx|json)$")
    get_filename_component(arg_SPEC "${arg_SPEC}" ABSOLUTE)
    list(APPEND arg_DEPENDS "${arg_SPEC}")
  endif()

  set(language CXX)
  set(suffix cpp)
  if(arg_TARGET MATCHES "^cuda")
    set(language CUDA)
    set(suffix cu)
  endif()
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(NOT language IN_LIST languages)
    message(FATAL_ERROR "attnc_add_kernel(${name}) needs ${language} among the languages of project()")
  endif()

  set(flags "")
  set(keywords TARGET PASS OPTIONS SCHEDULE WITH GRAD)
  set(spellings --target --pass -D -S --with --grad)
  foreach(keyword spelling IN ZIP_LISTS keywords spellings)
    foreach(value IN LISTS arg_${keyword})
      list(APPEND flags ${spelling} "${value}")
    endforeach()
  endforeach()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/attnc_kernels/${name}")
  add_custom_command(
    OUTPUT "${folder}/${name}.${suffix}" "${folder}/${name}.h"
    BYPRODUCTS "${folder}/${name}.json"
    COMMAND attnc::cli gen "${arg_SPEC}" -o "${folder}" --name ${name} ${flags}
    DEPENDS attnc::cli ${arg_DEPENDS}
    COMMENT "Generating the kernel ${name}"
    VERBATIM)
  add_library(${name} STATIC "${folder}/${name}.${suffix}")
  target_include_directories(${name} PUBLIC "${folder}")
  set_target_properties(${name} PROPERTIES ${language}_STANDARD 17 POSITION_INDEPENDENT_CODE ON)
  # A kernel is of no use unoptimised, whatever the build type.
  target_compile_options(${name} PRIVATE -O2)
  if(arg_TARGET MATCHES "^cuda:sm_(.+)")
    set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES ${CMAKE_MATCH_1})
  endif()
endfunction()
