# One program, for whichever driver ATTNC_CUDA_DRIVER names. It needs neither LLVM nor the source tree, so it can be
# copied to a machine with a GPU. There, leave out the tests that need the interpreter: --gtest_filter=-Simulated*
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(cuda_tests ${sources}
  ../specs/behaviour_test.cpp ../specs/property_test.cpp ../specs/training_test.cpp
  ../specs/catalogue_test.cpp ../specs/gather_test.cpp ../specs/recurrent_test.cpp ../specs/chunks_test.cpp
  ../codegen/generality_test.cpp ../codegen/random_programs_test.cpp ../codegen/variants.cpp
  ../codegen/gradient/designs_test.cpp)
target_include_directories(cuda_tests PRIVATE ..)
target_link_libraries(cuda_tests PRIVATE attnc::runtime attnc::specs GTest::gmock GTest::gtest_main)
target_compile_options(cuda_tests PRIVATE -O0)
set_target_properties(cuda_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

find_path(CUDA_HEADERS cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS)
  target_include_directories(cuda_tests SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

# Runs the tests that FILTER matches under the interpreter, on the listed GPUs, with more variables if any are given.
function(cuda_test name filter gpus)
  add_test(NAME cuda_${name} COMMAND cuda_tests --gtest_filter=${filter})
  set(variables ATTNC_CUDA_DRIVER=$<TARGET_FILE:gpusim> GPUSIM_ARCH=${gpus}
    ATTNC_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/cache/cuda ${ARGN})
  set_tests_properties(cuda_${name} PROPERTIES ENVIRONMENT "${variables}")
endfunction()

cuda_test(runtime Cuda*:Simulated* sm_80,sm_75)
# The sanitizers see nothing of device code.
if(NOT ATTNC_SANITIZE)
  set(usual *Spec.*/sdpa:*Spec.*/decode:*Spec.*/paged:*Spec.*/varlen:*Spec.*/merge)
  set(slow *Designed.Has*:*UserVariant.Has*:*UserVariant.*Split*:*Catalogued.*:Training.ForwardThen*:Training.Gated*:Chunks.Agree*:Chunks.Compile*:Scans.HaveGradients*)
  cuda_test(builds ${usual} sm_80)
  cuda_test(kernels -Cuda*:Simulated*:Builds*:Property*:Biases.*:${slow} sm_80)
  cuda_test(properties Property* sm_80 ATTNC_TEST_DRAWS=4)
  cuda_test(other_builds Builds*-${usual} sm_80)
  cuda_test(other_kernels ${slow} sm_80)
  cuda_test(more_properties Property* sm_80 ATTNC_TEST_DRAWS=12 GTEST_RANDOM_SEED=4)
  cuda_test(hopper Hopper.*:Biases.* sm_90)
  cuda_test(bulk_copies -Cuda*:Simulated*:Builds* sm_90 ATTNC_COPIES=bulk ATTNC_TEST_DRAWS=4)
  set_tests_properties(cuda_other_builds cuda_other_kernels cuda_more_properties cuda_bulk_copies PROPERTIES LABELS slow)
endif()
