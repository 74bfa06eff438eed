# Each library comes from the system if it is there, and from a pinned release otherwise.

include(FetchContent)

function(kvgate_require package version repository tag)
  find_package(${package} ${version} QUIET CONFIG GLOBAL)
  if(NOT ${package}_FOUND)
    message(STATUS "kvgate: ${package} ${version} is not installed; fetching ${tag}")
    set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
    set(BUILD_TESTING OFF)
    FetchContent_Declare(${package} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM)
    FetchContent_MakeAvailable(${package})
  endif()
endfunction()

set(EIGEN_BUILD_DOC OFF CACHE BOOL "")
set(INSTALL_GTEST OFF CACHE BOOL "")
set(FMT_INSTALL OFF CACHE BOOL "")
set(BUILD_MOCK OFF CACHE BOOL "")  # DLPack's

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
kvgate_require(Eigen3 3.4 https://gitlab.com/libeigen/eigen.git 3.4.0)
kvgate_require(nlohmann_json 3.11 https://github.com/nlohmann/json.git v3.11.3)
kvgate_require(CLI11 2.1 https://github.com/CLIUtils/CLI11.git v2.4.2)
kvgate_require(fmt 9 https://github.com/fmtlib/fmt.git 10.2.1)
kvgate_require(pugixml 1.11 https://github.com/zeux/pugixml.git v1.14)
kvgate_require(dlpack "" https://github.com/dmlc/dlpack.git v1.0)
if(KVGATE_TESTS)
  kvgate_require(GTest 1.12 https://github.com/google/googletest.git v1.14.0)
endif()
