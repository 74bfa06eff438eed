kvgate_glob_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
list(FILTER sources EXCLUDE REGEX "/harness/cli/|/workers/main.cpp$")

# Shared, so that operators and checks that only register themselves are never dropped by a linker.
add_library(kvgate_harness SHARED ${sources})
set_target_properties(kvgate_harness PROPERTIES OUTPUT_NAME kvgate)
kvgate_compile_by_folder(kvgate_harness)
target_include_directories(kvgate_harness PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(kvgate_harness
  PUBLIC kvgate::interface fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE kvgate_references dlpack::dlpack pugixml::pugixml OpenMP::OpenMP_CXX Threads::Threads
    ${CMAKE_DL_LIBS})
# A case id gives the same bytes on every machine only if no multiply and add are fused.
target_compile_options(kvgate_harness PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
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
target_link_libraries(kvgate PRIVATE kvgate_harness CLI11::CLI11)
add_dependencies(kvgate kvgate-worker)

install(TARGETS kvgate_harness kvgate kvgate-worker LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
if(SKBUILD)
  # A wheel brings each library that a bare Linux lacks. It can hold no links, so they are followed.
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES LIBRARIES $<TARGET_FILE:kvgate_harness>
      RESOLVED_DEPENDENCIES_VAR libraries
      PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc[+][+])[.]so)")
    foreach(library ${libraries})
      cmake_path(GET library FILENAME name)
      file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/lib/${name})
    endforeach()]])
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kvgate)
foreach(folder datasets schemas suites)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/kvgate/${folder} SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION share/kvgate FILES_MATCHING PATTERN *.json)
endforeach()
install(FILES runner/faults/expected.json DESTINATION share/kvgate/faults)
configure_file(runner/faults/expected.json ${PROJECT_BINARY_DIR}/share/kvgate/faults/expected.json COPYONLY)
