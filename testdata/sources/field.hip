#include <hip/hip_runtime.h>
__device__ float field_at(float z) { return 3.8f - 0.01f * z * z; }
__global__ void sample(float* z) { *z = field_at(*z); }
