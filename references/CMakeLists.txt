kvgate_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})

add_library(kvgate_references OBJECT ${sources})
kvgate_compile_by_folder(kvgate_references)
target_include_directories(kvgate_references PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kvgate_references PUBLIC OpenMP::OpenMP_CXX PRIVATE Eigen3::Eigen)
# The references divide their work among threads themselves.
target_compile_definitions(kvgate_references PRIVATE EIGEN_DONT_PARALLELIZE)
target_compile_options(kvgate_references PRIVATE $<$<CONFIG:Release>:-O3>)

# Eigen fixes its vector width when it is compiled.
include(CheckCXXSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_cxx_source_runs(
    "int main() { return !__builtin_cpu_supports(\"avx2\") || !__builtin_cpu_supports(\"fma\"); }"
    KVGATE_HOST_HAS_AVX2)
endif()
option(KVGATE_AVX2 "Build the references for processors with AVX2 and FMA" ${KVGATE_HOST_HAS_AVX2})
if(KVGATE_AVX2)
  target_compile_options(kvgate_references PRIVATE -mavx2 -mfma)
endif()
