__device__ float gain(float x) { return 2 * x; }
