cmake_minimum_required(VERSION 3.25)
project(kvgate VERSION 0.1.0 LANGUAGES C CXX)

option(KVGATE_CUDA "Build the cuda device and kernels, if nvcc is found" ON)
option(KVGATE_TESTS "Build the tests" OFF)
option(KVGATE_UNITY "Compile the files of a folder together, which is quicker from scratch" ON)
option(KVGATE_WERROR "Treat warnings as errors" OFF)
set(KVGATE_CUDA_ARCHITECTURES "" CACHE STRING
  "The GPUs to build for, such as 80;90;120. By default, those of this machine")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)

add_library(kvgate_interface INTERFACE)
add_library(kvgate::interface ALIAS kvgate_interface)
target_include_directories(kvgate_interface INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
install(DIRECTORY include/kvgate DESTINATION include)

add_subdirectory(references)
add_subdirectory(kernels)
add_subdirectory(harness)
add_subdirectory(harness/devices/hip)
add_subdirectory(frontends)
add_subdirectory(python)
include(cmake/package.cmake)

if(KVGATE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
