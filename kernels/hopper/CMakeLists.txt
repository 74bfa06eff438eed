# wgmma and setmaxnreg exist only in the sm_90a target, whose code runs on no other GPU.
set(CMAKE_CUDA_ARCHITECTURES 90a-real)
kvgate_add_tuned_library(hopper "${KVGATE_HOPPER}")
