# The mma kernels, compiled for the host, so that a machine with no GPU can check their answers,
# their barriers and their launches. It says nothing of their speed, or of ptx/sm80 itself.
find_package(Boost 1.74 QUIET COMPONENTS context)
if(NOT Boost_FOUND)
  message(WARNING "kvgate: without Boost.Context, the mma kernels are not tested")
  return()
endif()

set(kernels ${PROJECT_SOURCE_DIR}/kernels)
set(stand_ins ${CMAKE_CURRENT_BINARY_DIR}/include)
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${kernels} ${kernels}/ptx/sm80/*)
foreach(header ${headers} cuda_bf16.h cuda_fp16.h)
  file(CONFIGURE OUTPUT ${stand_ins}/${header} CONTENT "#include \"ptx.hpp\"\n")
endforeach()

# Each operator is one unit, and so is the host code.
file(GLOB_RECURSE on_device CONFIGURE_DEPENDS ${kernels}/mma/*.cu)
file(GLOB on_host CONFIGURE_DEPENDS ${kernels}/attention/*.cpp ${kernels}/gpu/*.cpp
  ${kernels}/recurrent/*.cpp ${kernels}/split/*.cpp ${kernels}/mma/gpu.cpp
  ${kernels}/mma/*/*.cpp)
set(units)
foreach(folder attention logits mla recurrent topk host)
  set(sources ${on_device})
  list(FILTER sources INCLUDE REGEX "/mma/${folder}/")
  if(folder STREQUAL host)
    set(sources ${on_host})
  endif()
  list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"")
  list(JOIN sources "\n" includes)
  file(CONFIGURE OUTPUT ${folder}.cc CONTENT "#include <cuda_runtime.h>\n${includes}\n" @ONLY)
  list(APPEND units ${CMAKE_CURRENT_BINARY_DIR}/${folder}.cc)
endforeach()

add_library(mma_on_host MODULE register.cpp runtime.cpp threads.cpp ${units})
set_target_properties(mma_on_host PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(mma_on_host PRIVATE ${stand_ins} include . ${kernels})
target_compile_options(mma_on_host PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
target_link_libraries(mma_on_host PRIVATE kvgate::interface Boost::context)
