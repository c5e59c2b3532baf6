// Each macro selects the source of one object.
#if defined LOW
__device__ int low(int x) { return x + 1; }
#elif defined HIGH
__device__ int low(int);
__global__ void high(int *x) { *x = low(*x); }
void run() { high<<<1, 1>>>(nullptr); }
#elif defined NESTED
__global__ void child() {}
__global__ void parent() { child<<<1, 1>>>(); }
void run() { parent<<<1, 1>>>(); }
#elif defined ALONE
__global__ void alone() {}
void run() { alone<<<1, 1>>>(); }
#elif defined OTHER
__global__ void other() {}
#elif defined CALLER
__global__ void other();
void run() { other<<<1, 1>>>(); }
#endif
