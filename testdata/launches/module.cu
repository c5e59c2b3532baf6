// This is one module of a layout. Module a is compiled from a copy called a.cu, with -DNAME=a -DKIND_a.
//
// f has no kernel. k calls f's function, and g calls it in dead code. s has a static kernel. t and u share a template instance.
// v has a device variable, and m a managed one. x and z launch from the device. Any other has a plain kernel.
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define TEXT_(a) #a
#define TEXT(a) TEXT_(a)
#define OWN(what) JOIN(NAME, what)
#ifndef VALUE
#define VALUE 1
#endif

// The first definition decides the module's id.
__device__ int OWN(_value)() { return VALUE; }

#ifdef KIND_g
__device__ int f_value();
__device__ int g_unused() { return f_value(); }
#endif

#ifndef KIND_f
// RENAMED simulates a kernel that was added after the device link.
#ifdef RENAMED
#define KERNEL OWN(_kernel_2)
#elif defined KIND_t || defined KIND_u
#define KERNEL t_kernel<int>
#else
#define KERNEL OWN(_kernel)
#endif

#if defined KIND_k
__device__ int f_value();
__global__ void KERNEL(int *out) { *out = f_value(); }
#elif defined KIND_s
static __global__ void KERNEL(int *out) { *out = VALUE; }
#elif defined KIND_t || defined KIND_u
template <class T> __global__ void t_kernel(T *out) { *out = VALUE; }
#elif defined KIND_v
__device__ int v_state = VALUE;
__global__ void KERNEL(int *out) { *out = v_state; }
#elif defined KIND_m
__managed__ int m_state = VALUE;
__global__ void KERNEL(int *out) { *out = m_state; }
#elif defined KIND_x || defined KIND_z
__global__ void OWN(_kernel_child)(int *out) { *out = VALUE; }
__global__ void KERNEL(int *out) { OWN(_kernel_child)<<<1, 1>>>(out); }
#else
__global__ void KERNEL(int *out) { *out = OWN(_value)(); }
#endif

static const char *launch(int *value) {
  int *out = nullptr;
  cudaMalloc(&out, sizeof *value);
  cudaMemset(out, 0, sizeof *value);
  cudaGetLastError();
  KERNEL<<<1, 1>>>(out);
  cudaError_t status = cudaGetLastError();
  if (!status) status = cudaMemcpy(value, out, sizeof *value, cudaMemcpyDeviceToHost);
  return status ? cudaGetErrorName(status) : nullptr;
}

extern "C" int announce(const char *module, const char *(*launch)(int *), void (*kernel)(int *));
static int announced = announce(TEXT(NAME), launch, KERNEL);
#endif
