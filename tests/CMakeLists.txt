include(GoogleTest)

# Each folder of *_test.cpp files becomes one program, test_<folder>.
file(GLOB_RECURSE test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)

foreach(folder ${folders})
  set(sources ${test_files})
  list(FILTER sources INCLUDE REGEX "^${folder}/")
  add_executable(test_${folder} ${sources})
  kvgate_compile_by_folder(test_${folder})
  target_compile_options(test_${folder} PRIVATE -O0)
  target_link_libraries(test_${folder} PRIVATE kvgate_harness GTest::gmock GTest::gtest_main)
  gtest_discover_tests(test_${folder} DISCOVERY_MODE PRE_TEST)
endforeach()

add_subdirectory(operators)
target_link_libraries(test_python PRIVATE kvgate_guarded_heap)

# These parts of the tuned kernels need no GPU and no CUDA.
set(split ${PROJECT_SOURCE_DIR}/kernels/split)
target_sources(test_kernels PRIVATE ${split}/estimate.cpp ${split}/schedule.cpp)
target_include_directories(test_kernels PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
add_subdirectory(kernels/emulator)
