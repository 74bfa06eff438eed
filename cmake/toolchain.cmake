# Languages, flags and the layout of the build tree.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree is laid out as an installed one, so the command finds its parts in either.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# A path that is rewritten on installing is padded with empty entries, which mean the current folder.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
if(NOT SKBUILD)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${KVGATE_WERROR})

# Sets `variable` to the architectures of this machine's GPUs that the compiler knows. A GPU that is
# newer than the compiler counts as the newest that it does know, and runs that one's PTX.
function(kvgate_find_gpus variable)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE found ERROR_QUIET)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(SORT known COMPARE NATURAL ORDER DESCENDING)
  string(REPLACE "\n" ";" found "${found}")
  list(FILTER found INCLUDE REGEX "^[0-9]+\\.[0-9]$")
  list(TRANSFORM found REPLACE "\\." "")
  set(gpus)
  foreach(gpu ${found})
    foreach(architecture ${known})
      if(architecture LESS_EQUAL gpu)
        list(APPEND gpus ${architecture})
        break()
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES gpus)
  set(${variable} "${gpus}" PARENT_SCOPE)
endfunction()

# Sets CMAKE_CUDA_ARCHITECTURES, and which of the tuned libraries a plain build makes.
function(kvgate_choose_architectures)
  set(architectures ${KVGATE_CUDA_ARCHITECTURES})
  if(architectures)
    set(for_mma ${architectures})
  else()
    kvgate_find_gpus(architectures)
    set(for_mma ${architectures})
    list(REMOVE_ITEM for_mma 90)
  endif()
  # With no GPU to go by. Later GPUs run sm_90's PTX, which has dependent launch.
  if(NOT architectures)
    set(architectures 80 90)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} PARENT_SCOPE)

  list(FILTER architectures INCLUDE REGEX "^(90|all|native)")
  list(FILTER for_mma EXCLUDE REGEX "^[567][0-9]([^0-9]|$)")
  set(KVGATE_HOPPER "${architectures}" PARENT_SCOPE)
  set(KVGATE_MMA "${for_mma}" PARENT_SCOPE)
endfunction()

if(KVGATE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(KVGATE_CUDA AND CMAKE_CUDA_COMPILER)
  kvgate_choose_architectures()
  enable_language(CUDA)
  # CMake learnt this flag only in 3.25.2, and Debian 12 has 3.25.1.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_STANDARD_REQUIRED ON)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xcompiler=-Wall>")
  find_package(CUDAToolkit REQUIRED)
else()
  set(KVGATE_CUDA OFF)
  message(STATUS "kvgate: building for the cpu device only")
endif()

# Sets `variable` to the C++ sources under this folder, and the CUDA ones if they can be built.
function(kvgate_glob_sources variable folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu)
  list(FILTER sources EXCLUDE REGEX "/devices/hip/[^/]*$")  # A plug-in, with a build of its own.
  if(NOT KVGATE_CUDA)
    list(FILTER sources EXCLUDE REGEX "(\\.cu|/devices/cuda/[^/]*)$")
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Compiles the C++ files of each of a target's folders as one unit. Most of a file's time, in the
# compiler and in clang-tidy, goes to the library templates that its neighbours need too.
function(kvgate_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KVGATE_UNITY} UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${group})
  endforeach()
endfunction()
