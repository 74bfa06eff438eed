# Through this, the NumPy versions in this folder get each case's tensors and its judge.
add_library(operator_bridge MODULE bridge.cpp)
set_target_properties(operator_bridge PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_options(operator_bridge PRIVATE -O0)
target_link_libraries(operator_bridge PRIVATE kvgate_harness)
add_dependencies(test_operators operator_bridge)
