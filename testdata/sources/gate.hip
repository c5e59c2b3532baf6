// Whether these references survive link-time optimisation depends on the definitions in switch.hip.
#include "hip_lite.h"
__device__ int enabled(), first(int, int), twice(int);
__device__ int gated(int), mixed(int), always(int);
__device__ __attribute__((const)) int ignored(int);
__global__ void gate(int *p) {
#if USE == 1
    if (enabled()) *p = gated(*p);
    *p = first(*p, ignored(*p));
#else
    if (twice(p[1]) > 5) *p = mixed(*p);
    if (p[2] > 5) *p = always(*p);
#endif
}
