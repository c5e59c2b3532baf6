// This mock of the CUDA and HIP runtimes writes each container that is registered with it to standard output.
#include <unistd.h>

#include <cstdint>
#include <cstring>

namespace {
struct Wrapper {
  uint32_t magic, version;
  const char* container;
  const char* const* modules;
};

template <class Number> Number at(const char* place) {
  Number number;
  memcpy(&number, place, sizeof number);
  return number;
}

uint64_t size_of_bundle(const char* bundle) {
  if (!memcmp(bundle, "CCOB", 4)) return bundle[4] == 2 ? at<uint32_t>(bundle + 8) : at<uint64_t>(bundle + 8);
  uint64_t end = 0;
  const char* entry = bundle + 32;
  for (auto count = at<uint64_t>(bundle + 24); count--; entry += 24 + at<uint64_t>(entry + 16))
    if (const auto own = at<uint64_t>(entry) + at<uint64_t>(entry + 8); own > end) end = own;
  return end;
}

void record(const char* start, uint64_t size) {
  if (write(1, start, size) != static_cast<ssize_t>(size)) _exit(3);
}

void* handle;
}

extern "C" {
void** __cudaRegisterFatBinary(const Wrapper* wrapper) {
  record(wrapper->container, 16 + at<uint64_t>(wrapper->container + 8));
  for (auto module = wrapper->modules; wrapper->version == 2 && *module; ++module)
    record(*module, 16 + at<uint64_t>(*module + 8));
  return &handle;
}

void** __hipRegisterFatBinary(const Wrapper* wrapper) {
  if (reinterpret_cast<uintptr_t>(wrapper->container) % 4096) _exit(4);
  record(wrapper->container, size_of_bundle(wrapper->container));
  return &handle;
}

#define STUB(name) void name() {}
STUB(__cudaInitModule) STUB(__cudaPopCallConfiguration) STUB(__cudaPushCallConfiguration)
STUB(__cudaRegisterFatBinaryEnd) STUB(__cudaRegisterFunction) STUB(__cudaRegisterVar) STUB(__cudaUnregisterFatBinary)
STUB(__cudaGetKernel) STUB(__cudaLaunchKernel) STUB(cudaLaunchKernel) STUB(cudaGetErrorName) STUB(cudaGetLastError)
STUB(cudaMalloc) STUB(cudaMemcpy) STUB(cudaMemset)
STUB(__hipUnregisterFatBinary) STUB(__hipRegisterFunction) STUB(__hipRegisterVar) STUB(__hipPopCallConfiguration)
STUB(hipLaunchKernel)
}
