cmake_minimum_required(VERSION 3.25)
project(example LANGUAGES CXX)

find_package(kvgate 0.1 REQUIRED COMPONENTS gtest benchmark)

add_library(kernel OBJECT logits.cpp)
set_target_properties(kernel PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(kernel PUBLIC kvgate::interface)

# For the command: kvgate check --kernel ./liblogits.so
add_library(logits MODULE)
target_link_libraries(logits PRIVATE kernel)

add_executable(logits_test)
target_link_libraries(logits_test PRIVATE kernel kvgate::gtest_main)

add_executable(logits_benchmark)
target_link_libraries(logits_benchmark PRIVATE kernel kvgate::benchmark_main)

enable_testing()
add_test(NAME smoke COMMAND logits_test --kvgate_suite=smoke)
