# Builds every source in `folder` into the library that `--kernel <folder>` loads.
function(kvgate_add_kernel_library folder)
  kvgate_glob_sources(sources ${PROJECT_SOURCE_DIR}/kernels/${folder})
  set(target kvgate_kernels_${folder})
  add_library(${target} MODULE ${sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
  target_link_libraries(${target} PRIVATE kvgate::interface)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${folder}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/kvgate INSTALL_RPATH "$ORIGIN/.."
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  if(ON_REQUEST IN_LIST ARGN)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  else()
    install(TARGETS ${target} LIBRARY DESTINATION lib/kvgate)
  endif()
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

# Sets `variable` to one CUDA file that includes all of a library's sources.
function(kvgate_join_for_cuda variable folder)
  get_target_property(sources kvgate_kernels_${folder} SOURCES)
  list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"")
  list(JOIN sources "\n" includes)
  set(joined ${CMAKE_CURRENT_BINARY_DIR}/${folder}_joined.cu)
  file(CONFIGURE OUTPUT ${joined} CONTENT "${includes}\n" @ONLY)
  set(${variable} ${joined} PARENT_SCOPE)
endfunction()

if(KVGATE_CUDA)
  kvgate_add_kernel_library(cuda)
  if(KVGATE_UNITY)
    kvgate_join_for_cuda(joined cuda)
    set_target_properties(kvgate_kernels_cuda PROPERTIES SOURCES ${joined})
  endif()

  # The planted faults are written once, and nvcc compiles the same sources for the GPU.
  kvgate_join_for_cuda(joined faults)
  target_sources(kvgate_kernels_faults PRIVATE ${joined})
endif()

# A tuned library's kernels go in kvgate::<folder>, which an engine can link. Only what offers them
# to the harness stays out. Unless `wanted`, it is built on request and not installed.
function(kvgate_add_tuned_library folder wanted)
  kvgate_glob_sources(kernels ${PROJECT_SOURCE_DIR}/kernels/${folder})
  set(entries ${kernels})
  list(FILTER entries INCLUDE REGEX "/register\\.cpp$")
  list(REMOVE_ITEM kernels ${entries})
  add_library(kvgate_${folder} STATIC EXCLUDE_FROM_ALL ${kernels})
  add_library(kvgate::${folder} ALIAS kvgate_${folder})
  target_link_libraries(kvgate_${folder} PUBLIC kvgate_tuned)
  set_target_properties(kvgate_${folder} PROPERTIES
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)

  if(NOT wanted)
    set(on_request ON_REQUEST)
  endif()
  kvgate_add_kernel_library(${folder} ${on_request})
  set_target_properties(kvgate_kernels_${folder} PROPERTIES SOURCES "${entries}"
    UNITY_BUILD ${KVGATE_UNITY}
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  target_link_libraries(kvgate_kernels_${folder} PRIVATE kvgate::${folder})
endfunction()

if(KVGATE_CUDA)
  # The host code that the tuned libraries share.
  file(GLOB sources CONFIGURE_DEPENDS attention/*.cpp gpu/*.cpp recurrent/*.cpp split/*.cpp)
  add_library(kvgate_tuned STATIC EXCLUDE_FROM_ALL ${sources})
  kvgate_compile_by_folder(kvgate_tuned)
  target_include_directories(kvgate_tuned PUBLIC ${PROJECT_SOURCE_DIR}/kernels)
  target_compile_features(kvgate_tuned INTERFACE cxx_std_20)
  target_link_libraries(kvgate_tuned PUBLIC kvgate::interface CUDA::cudart_static)
  set_target_properties(kvgate_tuned PROPERTIES CXX_VISIBILITY_PRESET hidden)

  add_subdirectory(hopper)
  add_subdirectory(mma)
endif()
