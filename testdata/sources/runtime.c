/* This stub of libcudart.so lets the linked fixtures load without any NVIDIA library. */
void __cudaInitModule(void) {}
void __cudaPopCallConfiguration(void) {}
void __cudaPushCallConfiguration(void) {}
void __cudaRegisterFatBinary(void) {}
void __cudaRegisterFatBinaryEnd(void) {}
void __cudaRegisterFunction(void) {}
void __cudaUnregisterFatBinary(void) {}
void cudaGetErrorName(void) {}
void cudaGetLastError(void) {}
void cudaLaunchKernel(void) {}
void cudaMalloc(void) {}
void cudaMemcpy(void) {}
void cudaMemset(void) {}
