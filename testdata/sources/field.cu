namespace field {
__device__ float at(float z) { return 3.8f - 0.01f * z * z; }
__device__ float gradient(float z) { return -0.02f * z; }
__device__ float scale = 2.0f;
__constant__ float limits[4];
}
