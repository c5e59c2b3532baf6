#pragma once

#ifdef __CUDACC__
namespace calib {
__device__ int gain(int channel);
}
namespace digi {
__device__ int energy(int channel);
}

// Runs a kernel on one thread. Returns what it wrote, or the runtime's error code, negated.
inline int result_of(void (*kernel)(int *)) {
    int *result = nullptr;
    if (cudaError_t error = cudaMallocManaged(&result, sizeof *result)) return -error;
    kernel<<<1, 1>>>(result);
    if (cudaError_t error = cudaGetLastError()) return -error;
    if (cudaError_t error = cudaDeviceSynchronize()) return -error;
    return *result;
}
#endif

int measure_energy();
