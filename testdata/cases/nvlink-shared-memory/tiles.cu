#define TILE(name, size) __device__ int name(int i) { __shared__ volatile char tile[size]; tile[i] = 1; return tile[2]; }
TILE(large, 30000)
TILE(medium, 1000)
TILE(small, 100)
