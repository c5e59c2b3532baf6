#include "hip_lite.h"
__device__ int enabled() { return 0; }
__device__ int first(int a, int) { return a; }
__device__ int twice(int x) { return 2 * x; }
