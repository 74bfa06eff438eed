# Builds every source in `folder` into the library that `--kernel <folder>` loads.
function(kvgate_add_kernel_library folder)
  kvgate_glob_sources(sources ${PROJECT_SOURCE_DIR}/kernels/${folder})
  set(target kvgate_kernels_${folder})
  add_library(${target} MODULE ${sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
  target_link_libraries(${target} PRIVATE kvgate::interface)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${folder}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/kvgate
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  install(TARGETS ${target} LIBRARY DESTINATION lib/kvgate)
endfunction()

function(kvgate_vectorise target)
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-O3;-ffp-contract=fast;-fno-math-errno>")
endfunction()

kvgate_add_kernel_library(cpu)
kvgate_vectorise(kvgate_kernels_cpu)

kvgate_add_kernel_library(faults)
kvgate_vectorise(kvgate_kernels_faults)
install(FILES faults/catalogue.json DESTINATION share/kvgate/faults)
configure_file(faults/catalogue.json ${PROJECT_BINARY_DIR}/share/kvgate/faults/catalogue.json COPYONLY)

if(KVGATE_CUDA)
  kvgate_add_kernel_library(cuda)

  # The planted faults are written once, and nvcc compiles the same sources for the GPU.
  get_target_property(sources kvgate_kernels_faults SOURCES)
  list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"")
  list(JOIN sources "\n" includes)
  file(CONFIGURE OUTPUT faults_on_cuda.cu CONTENT "${includes}\n" @ONLY)
  target_sources(kvgate_kernels_faults PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/faults_on_cuda.cu)
endif()

if(KVGATE_CUDA AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/hopper/CMakeLists.txt)
  add_subdirectory(hopper)
endif()
