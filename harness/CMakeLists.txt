kvgate_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
list(FILTER sources EXCLUDE REGEX "/harness/cli/")

# Shared, so that operators and checks that only register themselves are never dropped by a linker.
add_library(kvgate_harness SHARED ${sources})
set_target_properties(kvgate_harness PROPERTIES OUTPUT_NAME kvgate)
target_include_directories(kvgate_harness PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(kvgate_harness
  PUBLIC kvgate::interface fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE kvgate_references Threads::Threads ${CMAKE_DL_LIBS})
# A case id gives the same bytes on every machine only if no multiply and add are fused.
target_compile_options(kvgate_harness PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
install(TARGETS kvgate_harness LIBRARY DESTINATION lib)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kvgate)
foreach(folder datasets suites)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/kvgate/${folder} SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION share/kvgate FILES_MATCHING PATTERN *.json)
endforeach()
