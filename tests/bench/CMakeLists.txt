find_package(OpenMP REQUIRED COMPONENTS CXX)

# run.py loads this, to time attnc and its peers in one process.
add_library(attnc_bench_bridge MODULE bridge.cpp ceilings.cpp)
target_link_libraries(attnc_bench_bridge PRIVATE attnc::runtime attnc::specs OpenMP::OpenMP_CXX)
# PyTorch shares the process, and has its own copies of some libraries.
target_link_options(attnc_bench_bridge PRIVATE LINKER:--exclude-libs,ALL)
set_source_files_properties(ceilings.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")
