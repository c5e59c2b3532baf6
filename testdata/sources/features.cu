// This complete program uses much of the language. Nothing in it is undefined, so any finding is a false alarm.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>
#include <cstring>
#include <cuda_fp16.h>
#include <iostream>
#include <mutex>
#include <vector>

struct Shape {
  __device__ virtual ~Shape() {}
  __device__ virtual double area() const = 0;
};
struct Circle : Shape {
  double radius = 2;
  __device__ double area() const override { return 3.14 * pow(radius, 2.1) / sin(radius); }
};

__managed__ int total;
__constant__ float weights[8];
static __device__ unsigned long long counter;
extern __shared__ char scratch[];
__device__ float never_called(float);

template <class T> __device__ __noinline__ T fold(T n) { return n < 2 ? n : fold(n - 1) / fold(n - 2); }

namespace {
__global__ void child(int* n) { atomicAdd(n, weights[*n & 7]); }
}

__global__ void __launch_bounds__(128) parent(int* n, cudaTextureObject_t texture, cudaSurfaceObject_t surface) {
  Shape* shape = new Circle;
  __shared__ __half halves[32];
  halves[threadIdx.x] = __float2half(tex2D<float>(texture, 1, 2));
  surf2Dwrite(1.0f, surface, 0, 0);
  cooperative_groups::this_grid().sync();
  void* block = malloc(*n);
  memcpy(block, scratch, *n);
  assert(block);
  printf("%f %lld %f\n", shape->area(), fold<long long>(*n), __half2float(halves[1]));
  free(block);
  delete shape;
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaMemsetAsync(n, 0, 4, stream);
  child<<<1, 1, 0, stream>>>(n);
  total += cudaGetLastError() + counter++;
}

int main(int argc, char**) {
  static std::once_flag once;
  thread_local std::vector<int> sizes(argc);
  std::call_once(once, [] { std::cout << sizes.at(0) << std::endl; });
  parent<<<1, 32>>>(nullptr, 0, 0);
}
