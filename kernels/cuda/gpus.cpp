#include "kernels/cuda/gpus.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "kernels/core/error.h"
#include "kernels/core/module.h"

namespace gptq {
namespace {

// Status codes of the driver's API. Its header is not needed to build.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;

template <class... Args>
int call_driver(void* driver, const char* function, Args... args) {
  void* address = dlsym(driver, function);
  if (address == nullptr) throw Error("the NVIDIA driver is too old: it has no {}", function);
  return reinterpret_cast<int (*)(Args...)>(address)(args...);
}

bool has_gpu_device_file() {
  for (int number = 0; number < 16; ++number) {
    if (std::filesystem::exists(fmt::format("/dev/nvidia{}", number))) return true;
  }
  return false;
}

}  // namespace

std::vector<Gpu> visible_gpus() {
  const char* allowed = std::getenv("CUDA_VISIBLE_DEVICES");
  if (allowed != nullptr && *allowed == '\0') return {};

  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  const int status = driver == nullptr ? kStubLibrary : call_driver(driver, "cuInit", 0U);
  if (status == kNoDevice || (status != 0 && !has_gpu_device_file())) return {};
  if (status == kStubLibrary) throw Error("there is a GPU, but its driver's library libcuda.so.1 cannot be loaded");
  const auto check = [](int result) {
    if (result != 0) throw Error("there is a GPU, but its driver fails with CUDA error {}", result);
  };
  check(status);

  int version = 0;
  check(call_driver(driver, "cuDriverGetVersion", &version));
  if (version / 1000 < GPTQ_CUDA_MAJOR) {
    throw Error(
        "the NVIDIA driver is too old: it runs CUDA {}.{}, and this build needs {}. Build with an older CUDA Toolkit "
        "(12 at least), put NVIDIA's cuda-compat libraries on LD_LIBRARY_PATH, or have the driver updated. "
        "--device cpu does without it.",
        version / 1000, version % 1000 / 10, GPTQ_CUDA_MAJOR);
  }

  int count = 0;
  check(call_driver(driver, "cuDeviceGetCount", &count));
  std::vector<Gpu> gpus;
  for (int number = 0; number < count; ++number) {
    int device = 0;
    std::array<unsigned char, 16> uuid{};
    check(call_driver(driver, "cuDeviceGet", &device, number));
    check(call_driver(driver, "cuDeviceGetUuid_v2", uuid.data(), device));
    std::array<char, 32> bus_id{};
    check(call_driver(driver, "cuDeviceGetPCIBusId", bus_id.data(), static_cast<int>(bus_id.size()), device));
    gpus.push_back({fmt::format("{:02x}", fmt::join(uuid, "")), bus_id.data()});
  }
  return gpus;
}

std::unique_ptr<Backend> open_gpu(int number) {
  void* make = module_symbol("libgptq-dist-cuda.so", "gptq_make_cuda_backend");
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&gptq_make_cuda_backend)>(make)(number, Activity::of_process()));
}

}  // namespace gptq
