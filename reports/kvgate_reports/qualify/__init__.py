"""Does this GPU, with this driver, run decode kernels correctly and as fast as it should?"""
