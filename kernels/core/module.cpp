#include "kernels/core/module.h"

#include <dlfcn.h>

#include <filesystem>

#include "kernels/core/error.h"

namespace gptq {

void* module_symbol(std::string_view library, const char* symbol) {
  const auto path = std::filesystem::read_symlink("/proc/self/exe").parent_path() / library;
  if (!std::filesystem::exists(path)) {
    throw Error("{} is missing. It is built only where CMake finds the CUDA Toolkit and NCCL.", path);
  }
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = handle == nullptr ? nullptr : dlsym(handle, symbol);
  if (address == nullptr) throw Error("{}. Are CUDA's libraries on LD_LIBRARY_PATH?", dlerror());
  return address;
}

}  // namespace gptq
