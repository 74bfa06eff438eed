kvgate_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})

add_library(kvgate_references OBJECT ${sources})
target_include_directories(kvgate_references PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(kvgate_references PUBLIC OpenMP::OpenMP_CXX PRIVATE Eigen3::Eigen)
