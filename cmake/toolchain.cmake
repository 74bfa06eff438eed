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
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
set(CMAKE_COMPILE_WARNING_AS_ERROR ${KVGATE_WERROR})

if(KVGATE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(KVGATE_CUDA AND CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES ${KVGATE_CUDA_ARCHITECTURES})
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
