# wgmma and setmaxnreg exist only in the sm_90a target, whose code runs on no other GPU.
set(CMAKE_CUDA_ARCHITECTURES 90a-real)
kvgate_add_kernel_library(hopper)

# The kernels go in a library that an engine can link. Only what offers them to the harness stays out.
get_target_property(kernels kvgate_kernels_hopper SOURCES)
set(entries ${kernels})
list(FILTER entries INCLUDE REGEX "/(register|entry)\\.cpp$")
list(REMOVE_ITEM kernels ${entries})

add_library(kvgate_hopper STATIC ${kernels})
add_library(kvgate::hopper ALIAS kvgate_hopper)
target_include_directories(kvgate_hopper PUBLIC ${PROJECT_SOURCE_DIR}/kernels)
target_compile_features(kvgate_hopper INTERFACE cxx_std_20)
target_link_libraries(kvgate_hopper PUBLIC kvgate::interface CUDA::cudart_static)
set_target_properties(kvgate_hopper PROPERTIES
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)

set_target_properties(kvgate_kernels_hopper PROPERTIES SOURCES "${entries}")
target_link_libraries(kvgate_kernels_hopper PRIVATE kvgate::hopper)
