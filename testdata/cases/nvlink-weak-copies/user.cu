__device__ int step(int *);
__global__ void run(int *p) { *p = step(p); }
void launch(int *p) { run<<<1, 1>>>(p); }
