# Workers import the package from here, so any interpreter will do, with or without kvgate.
set(share ${PROJECT_BINARY_DIR}/share/kvgate)
file(MAKE_DIRECTORY ${share}/python)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kvgate ${share}/python/kvgate SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/adapters ${share}/adapters SYMBOLIC)
set(sources_only FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
install(DIRECTORY kvgate DESTINATION share/kvgate/python ${sources_only})
install(DIRECTORY adapters DESTINATION share/kvgate ${sources_only})

add_library(kvgate_guarded_heap OBJECT allocator/guarded_heap.cpp)
target_include_directories(kvgate_guarded_heap PUBLIC ${PROJECT_SOURCE_DIR})

if(KVGATE_CUDA)
  add_library(kvgate_allocator MODULE allocator/torch_allocator.cpp)
  target_link_libraries(kvgate_allocator
    PRIVATE kvgate_guarded_heap kvgate_harness CUDA::cudart_static)
  install(TARGETS kvgate_allocator LIBRARY DESTINATION lib)
endif()
