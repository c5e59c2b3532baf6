// Defines one kernel named NAME, and a function that launches it. The other macros each add a kernel that some GPU lacks.
#define JOINED(name, suffix) name##suffix
#define NAMED(name, suffix) JOINED(name, suffix)

__global__ void NAME(int *value) { *value = 2; }

#if defined(GUARDED) && (!defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900)
__global__ void guarded(int *value) { *value = 3; }
#endif

template <class T> __global__ void fill(T *values) { *values = 1; }

void NAMED(NAME, _launch)(int *value) {
    NAME<<<1, 1>>>(value);
#if defined(HOST_PASS) && !defined(__CUDA_ARCH__)
    fill<double><<<1, 1>>>(nullptr);
#endif
}
