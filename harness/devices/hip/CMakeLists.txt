# The hip device is a plug-in, so that only a process which opens it needs HIP's runtime. The host's
# compiler builds it; its few kernels are compiled by hipRTC, for whichever GPU it finds.
set(KVGATE_HIP_PLATFORM amd CACHE STRING "HIP's platform: amd, or nvidia")
set(hints ENV HIP_PATH ENV ROCM_PATH /opt/rocm)
find_path(KVGATE_HIP_INCLUDE hip/hiprtc.h HINTS ${hints} PATH_SUFFIXES include)

if(KVGATE_HIP_PLATFORM STREQUAL nvidia)
  if(NOT KVGATE_CUDA OR NOT KVGATE_HIP_INCLUDE)
    message(FATAL_ERROR "KVGATE_HIP_PLATFORM=nvidia needs nvcc, and HIP's headers in HIP_PATH")
  endif()
  set(runtime CUDA::cuda_driver CUDA::nvrtc)
  # That platform's headers declare graphs only to nvcc.
  set_source_files_properties(hip_device.cpp PROPERTIES LANGUAGE CUDA)
elseif(KVGATE_HIP_PLATFORM STREQUAL amd)
  find_library(KVGATE_HIP_LIBRARY amdhip64 HINTS ${hints} PATH_SUFFIXES lib)
  if(NOT KVGATE_HIP_INCLUDE OR NOT KVGATE_HIP_LIBRARY)
    message(STATUS "kvgate: ROCm was not found, so there is no hip device")
    return()
  endif()
  # Before ROCm 5.3, hipRTC is part of the runtime.
  find_library(KVGATE_HIPRTC_LIBRARY NAMES hiprtc amdhip64 HINTS ${hints} PATH_SUFFIXES lib)
  set(runtime ${KVGATE_HIP_LIBRARY} ${KVGATE_HIPRTC_LIBRARY})
else()
  message(FATAL_ERROR "KVGATE_HIP_PLATFORM: expected amd or nvidia, got ${KVGATE_HIP_PLATFORM}")
endif()

string(TOUPPER ${KVGATE_HIP_PLATFORM} platform)
add_library(kvgate_device_hip MODULE fault_message.cpp hip_device.cpp probes.cpp)
target_compile_definitions(kvgate_device_hip PRIVATE __HIP_PLATFORM_${platform}__)
target_include_directories(kvgate_device_hip PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(kvgate_device_hip SYSTEM PRIVATE ${KVGATE_HIP_INCLUDE})
target_link_libraries(kvgate_device_hip PRIVATE kvgate::interface ${runtime})
set_target_properties(kvgate_device_hip PROPERTIES
  PREFIX "" OUTPUT_NAME hip CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/kvgate/devices
  INSTALL_RPATH "" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS kvgate_device_hip LIBRARY DESTINATION lib/kvgate/devices)
