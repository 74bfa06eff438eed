# These only wait for the command, so a quick build is worth more than quick code.
add_compile_options(-O0)

add_library(kvgate_client SHARED client.cpp)
target_include_directories(kvgate_client PUBLIC include)
target_link_libraries(kvgate_client PUBLIC kvgate_harness)
install(TARGETS kvgate_client LIBRARY DESTINATION lib)
install(DIRECTORY include/kvgate DESTINATION include)
# A user's project compiles these itself, against its own GoogleTest or Google Benchmark.
install(FILES gtest_main.cpp benchmark_main.cpp DESTINATION share/kvgate/frontends)

# kvgate's own kernels through each front end whose library is installed.
function(kvgate_add_front_end name package library)
  if(NOT TARGET ${library})
    find_package(${package} QUIET CONFIG)
  endif()
  if(TARGET ${library})
    add_executable(kvgate-${name} ${name}_main.cpp)
    target_link_libraries(kvgate-${name} PRIVATE kvgate_client ${library})
    install(TARGETS kvgate-${name} RUNTIME DESTINATION bin)
  endif()
endfunction()

kvgate_add_front_end(gtest GTest GTest::gtest)
kvgate_add_front_end(benchmark benchmark benchmark::benchmark)
