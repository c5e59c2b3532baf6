// A kernel launches another from the device, which requires libcudadevrt.a.
__global__ void cell(int* n) { atomicAdd(n, 1); }
__global__ void refine(int* n) { cell<<<1, 8>>>(n); }
void launch_refine(int* n) { refine<<<1, 1>>>(n); }
