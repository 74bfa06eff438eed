// Which GPUs `cuda` stands for, and whether there are any. It needs no CUDA, so it is tested
// anywhere.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace kvgate::harness {

// Throws NoDevice, on which a default device falls back to cpu, only if this process was not meant
// to have a GPU. Otherwise it throws CannotRun: a broken GPU must not pass on cpu.
// `driver_finds_none` says that there is no driver, or that it works and shows no GPU.
[[noreturn]] void throw_no_gpu(const std::string& why, bool driver_finds_none);

// The first GPU that opens, and then the later ones of its model: one verdict is of one model.
// `open` throws CannotRun or DeviceFault. If none opens, the first one's error is thrown.
std::vector<int> choose_gpus(const std::vector<std::string>& models,
                             const std::function<void(int)>& open);

}  // namespace kvgate::harness
