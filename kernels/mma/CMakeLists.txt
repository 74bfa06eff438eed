# Every GPU gets the same PTX, which uses only sm_80's instructions. So what is tested on one is what
# runs on all, and a GPU that was not named compiles it when the library loads.
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(targets ${KVGATE_MMA})
list(FILTER targets INCLUDE REGEX "^[0-9]+[af]?(-real)?$")
list(TRANSFORM targets REPLACE "^([0-9]+).*" "sm_\\1")
list(REMOVE_DUPLICATES targets)
list(APPEND targets compute_80)
list(JOIN targets "," targets)

kvgate_add_tuned_library(mma "${KVGATE_MMA}")
target_compile_options(kvgate_mma PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_80,code=[${targets}]>")
