// Defines one symbol of each kind, with references from live code, from dead code and from an initialiser.
#include "hip_lite.h"
__device__ float field_at(float);
__device__ float retired(float);
__device__ __attribute__((weak)) float hook(float);
extern __shared__ float scratch[];
__device__ float offset = 1;
__constant__ float steps[2] = {1, 2};
__device__ __attribute__((noinline)) float bend(float z) { return field_at(z) + offset; }
__device__ __attribute__((weak)) float damp(float z) { return z / 2; }
__device__ float unused(float z) { return retired(z); }
static __device__ __attribute__((noinline)) float clip(float z) { return z < 0 ? scratch[0] : z; }
template <int N> __global__ void sweep(float *z) { *z = damp(*z) * steps[N]; }
template __global__ void sweep<1>(float *);
__global__ void probe(float *z) {
    if (*z > 0) *z = clip(bend(hook ? hook(*z) : *z));
}
