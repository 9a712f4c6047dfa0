# A stand-in for the CUDA driver, as build/libgpusim.so.
file(GLOB sources CONFIGURE_DEPENDS ptx/*.cpp machine/*.cpp instructions/*.cpp driver/*.cpp)
add_library(gpusim SHARED ${sources})
target_include_directories(gpusim PUBLIC .)
set_target_properties(gpusim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} CXX_VISIBILITY_PRESET hidden
                                        VISIBILITY_INLINES_HIDDEN ON)
# Every CUDA test waits for the interpreter, so it is built for speed, and for the machine that builds it. Each PTX
# operation rounds once, so the compiler may not fuse them.
target_compile_options(gpusim PRIVATE -O2 -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math
                                      -fno-sanitize=all -Wno-psabi)
# Its own calls stay inside it when the real driver is loaded too, and its state outlives a dlclose.
target_link_options(gpusim PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
