kvgate_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
list(FILTER sources EXCLUDE REGEX "/harness/cli/|/workers/main.cpp$")

# Code that spends its time waiting for workers and files is built for a quick build, not for speed.
set(waiting "/harness/(checks|results|runner|workers)/")
set(unhurried ${sources})
list(FILTER unhurried INCLUDE REGEX ${waiting})
list(FILTER sources EXCLUDE REGEX ${waiting})
add_library(kvgate_unhurried OBJECT ${unhurried})
target_compile_options(kvgate_unhurried PRIVATE -O0)

# Shared, so that operators and checks that only register themselves are never dropped by a linker.
add_library(kvgate_harness SHARED ${sources} $<TARGET_OBJECTS:kvgate_unhurried>)
set_target_properties(kvgate_harness PROPERTIES OUTPUT_NAME kvgate)
foreach(part kvgate_harness kvgate_unhurried)
  kvgate_compile_by_folder(${part})
  target_include_directories(${part} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${part}
    PUBLIC kvgate::interface fmt::fmt nlohmann_json::nlohmann_json
    PRIVATE kvgate_references OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
  # A case id gives the same bytes on every machine only if no multiply and add are fused.
  target_compile_options(${part} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
endforeach()
if(KVGATE_CUDA)
  target_link_libraries(kvgate_harness PRIVATE CUDA::cudart_static)
  # A kernel's library, or PyTorch, must not bind to the harness's copy of the CUDA runtime.
  target_link_options(kvgate_harness PRIVATE LINKER:--exclude-libs,libcudart_static.a)
  set_property(SOURCE devices/device.cpp APPEND PROPERTY COMPILE_DEFINITIONS KVGATE_WITH_CUDA)
endif()

execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
# The log of HEAD grows with each commit and checkout, so the next build reads the commit again.
execute_process(COMMAND git rev-parse --path-format=absolute --git-path logs/HEAD
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  OUTPUT_VARIABLE head_log OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(EXISTS "${head_log}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${head_log})
endif()
set_property(SOURCE core/version.cpp APPEND PROPERTY COMPILE_DEFINITIONS
  KVGATE_VERSION="${PROJECT_VERSION}" KVGATE_COMMIT="${commit}")

add_executable(kvgate-worker workers/main.cpp)
target_link_libraries(kvgate-worker PRIVATE kvgate_harness ${CMAKE_DL_LIBS})

kvgate_glob_sources(command_sources ${CMAKE_CURRENT_SOURCE_DIR}/cli)
add_executable(kvgate ${command_sources})
kvgate_compile_by_folder(kvgate)
target_compile_options(kvgate PRIVATE -O0)
target_link_libraries(kvgate PRIVATE kvgate_harness CLI11::CLI11)
add_dependencies(kvgate kvgate-worker)

install(TARGETS kvgate_harness kvgate kvgate-worker LIBRARY DESTINATION lib RUNTIME DESTINATION bin)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kvgate)
foreach(folder datasets schemas suites)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/kvgate/${folder} SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION share/kvgate FILES_MATCHING PATTERN *.json)
endforeach()
install(FILES runner/faults/expected.json DESTINATION share/kvgate/faults)
configure_file(runner/faults/expected.json ${PROJECT_BINARY_DIR}/share/kvgate/faults/expected.json COPYONLY)
