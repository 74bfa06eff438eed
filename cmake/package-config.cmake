# find_package(kvgate [COMPONENTS gtest benchmark]) gives:
#
#   kvgate::interface   the headers, which are all that a kernel library needs
#   kvgate::kvgate      the command
#   kvgate::gtest, kvgate::gtest_main, kvgate::benchmark, kvgate::benchmark_main
#
# It is written out, because an exported one would ask for libraries that only kvgate's build needs.

include(CMakeFindDependencyMacro)
get_filename_component(_kvgate_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET kvgate::interface)
  add_library(kvgate::interface INTERFACE IMPORTED)
  target_include_directories(kvgate::interface INTERFACE "${_kvgate_prefix}/include")
  target_compile_features(kvgate::interface INTERFACE cxx_std_17)

  add_executable(kvgate::kvgate IMPORTED)
  set_target_properties(kvgate::kvgate PROPERTIES IMPORTED_LOCATION "${_kvgate_prefix}/bin/kvgate")

  add_library(kvgate::worker SHARED IMPORTED)
  set_target_properties(kvgate::worker PROPERTIES
    IMPORTED_LOCATION "${_kvgate_prefix}/lib/libkvgate.so"
    INTERFACE_LINK_LIBRARIES kvgate::interface)

  add_library(kvgate::client SHARED IMPORTED)
  set_target_properties(kvgate::client PROPERTIES
    IMPORTED_LOCATION "${_kvgate_prefix}/lib/libkvgate_client.so"
    INTERFACE_LINK_LIBRARIES kvgate::worker)
endif()

macro(_kvgate_front_end name package library)
  if(NOT TARGET ${library})
    find_dependency(${package})
  endif()
  if(NOT TARGET kvgate::${name})
    add_library(kvgate::${name} INTERFACE IMPORTED)
    target_link_libraries(kvgate::${name} INTERFACE kvgate::client ${library})
    add_library(kvgate::${name}_main INTERFACE IMPORTED)
    target_link_libraries(kvgate::${name}_main INTERFACE kvgate::${name})
    target_sources(kvgate::${name}_main
      INTERFACE "${_kvgate_prefix}/share/kvgate/frontends/${name}_main.cpp")
  endif()
endmacro()

foreach(_kvgate_component ${kvgate_FIND_COMPONENTS})
  if(_kvgate_component STREQUAL "gtest")
    _kvgate_front_end(gtest GTest GTest::gtest)
  elseif(_kvgate_component STREQUAL "benchmark")
    _kvgate_front_end(benchmark benchmark benchmark::benchmark)
  else()
    set(kvgate_FOUND FALSE)
    set(kvgate_NOT_FOUND_MESSAGE "no component ${_kvgate_component}; there are gtest and benchmark")
  endif()
endforeach()
