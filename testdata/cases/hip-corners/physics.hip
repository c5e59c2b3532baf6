// This source uses the real headers, and so also what ROCm's device libraries add.
#include <hip/hip_runtime.h>
#include <cassert>
__device__ int scale(int);
__managed__ int total;
__constant__ float weights[4];
template <class T> __device__ T sum(T x) {
    __shared__ T part[64];
    part[threadIdx.x % 64] = x;
    __syncthreads();
    return part[0] + __shfl_down(x, 1);
}
template <class T> __global__ void step(T *p, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    assert(p[i] >= 0);
    for (int k = 0; k < 4; ++k)
        if (sinf(p[i]) > weights[k]) atomicAdd(&total, scale(sum(p[i])));
    if (i == 0) printf("%f\n", sqrt(double(*p)));
}
void run(float *p, int *q) {
    step<<<1, 64>>>(p, 64);
    step<<<1, 64>>>(q, 64);
}
