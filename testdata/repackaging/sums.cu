// This file is built once for each PART. Each part has a kernel, and a table so large that removing its image frees pages.
#include <cstdio>

#define JOIN(a, b) a##b
#define NAMED(a, b) JOIN(a, b)

__device__ unsigned NAMED(table, PART)[6000] = {1, 2, 3, PART};

#ifdef __CUDACC_RDC__
__device__ unsigned mix(unsigned value);
#if PART == 1
__device__ unsigned mix(unsigned value) { return value * 2654435761u ^ value >> 7; }
#endif
#else
static __device__ unsigned mix(unsigned value) { return value * 2654435761u ^ value >> 7; }
#endif

__global__ void NAMED(sum, PART)(unsigned* out) {
  atomicAdd(out, mix(threadIdx.x + NAMED(table, PART)[threadIdx.x % 4]));
}

void NAMED(run, PART)() {
  unsigned *out = nullptr, result = 0;
  cudaMalloc(&out, sizeof result);
  cudaMemset(out, 0, sizeof result);
  NAMED(sum, PART)<<<4, 64>>>(out);
  const cudaError_t error = cudaGetLastError();
  cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
  printf("part %d: %s %u\n", PART, cudaGetErrorName(error), result);
}
