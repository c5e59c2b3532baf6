// References one device symbol of each kind from field.cu, and several that require no definition.
#include <cassert>
#include <cstdio>

namespace field {
__device__ float at(float z);
__device__ float gradient(float z);
extern __device__ float scale;
extern __constant__ float limits[4];
}

__managed__ int steps;
__device__ float (*slope)(float) = field::gradient;

template <int N> __device__ __noinline__ float bend(float z) { return N * field::at(z); }

__global__ void track(float* z) {
  extern __shared__ float scratch[];
  assert(z);
  scratch[threadIdx.x] = bend<2>(*z) * field::scale;
  if (scratch[0] > field::limits[1]) printf("%d\n", ++steps);
}

void launch_track(float* z) { track<<<1, 32, 128>>>(z); }
