# What find_package(kvgate) reads, in an installed tree and in the build tree.

include(CMakePackageConfigHelpers)

set(package ${PROJECT_BINARY_DIR}/lib/cmake/kvgate)
write_basic_package_version_file(${package}/kvgate-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/package-config.cmake ${package}/kvgate-config.cmake COPYONLY)
install(DIRECTORY ${package} DESTINATION lib/cmake)

file(GLOB headers CONFIGURE_DEPENDS include/kvgate/* frontends/include/kvgate/*)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/kvgate)
foreach(header ${headers})
  cmake_path(GET header FILENAME name)
  file(CREATE_LINK ${header} ${PROJECT_BINARY_DIR}/include/kvgate/${name} SYMBOLIC)
endforeach()
set(link ${PROJECT_BINARY_DIR}/share/kvgate/frontends)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/frontends ${link} SYMBOLIC)
