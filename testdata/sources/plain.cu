// This source is for clang without the CUDA headers.
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
struct dim3 { unsigned x, y, z; };
extern "C" int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__device__ float field_at(float);
#ifdef DEFINES
__device__ float field_at(float z) { return z * z; }
#else
__global__ void plain(float *z) { *z = field_at(*z); }
#endif
