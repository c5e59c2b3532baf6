#define MARK_(arch) taken_##arch
#define MARK(arch) MARK_(arch)
extern __device__ int MARK(__CUDA_ARCH__);
__device__ int mark() { return MARK(__CUDA_ARCH__); }
