# Tests functions and kernels whose address is taken: what they keep alive, which resources count against them, and their prototypes.
unit() { printf '%s\n' "$2" > "$1.cu"; nvcc -dc -gencode arch=compute_80,code=sm_80 "$1.cu" -o "$1.o"; rm "$1.cu"; }
unit main '__global__ void run() {} void launch() { run<<<1, 1>>>(); }'
unit table '__device__ int outer(int *); __device__ auto table = outer;'
unit outer '__device__ int inner(int *); __device__ int outer(int *p) { return inner(p) + 1; }'
unit inner '__device__ int absent(int *); __device__ int inner(int *p) { return absent(p) + 1; }'
unit hungry "$(cat hungry.h) __device__ int inner(int *p) { return hungry(p); }"
unit matching '__global__ void __launch_bounds__(1024, 1) call(int (*f)(int *), int *p) { *p = f(p); } void launch_call() { call<<<1, 1>>>(0, 0); }'
unit other '__global__ void call(long (*f)(int, int), long *p) { *p = f(1, 2); } void launch_call() { call<<<1, 1>>>(0, 0); }'
unit child '__device__ int inner(int *); __global__ void child(int *p) { *p = inner(p); } __device__ void *address() { return (void *)child; }'
unit wide_address '__device__ long inner(int *); __device__ void *address() { return (void *)inner; }'
unit kernel_inner '__global__ void inner(int *) {}'
