__device__ int other_signature(int);
__device__ int c_linkage(int);
extern "C" __device__ int cpp_linkage(int);
namespace calib { __device__ int other_namespace(int); }
template <class T> __device__ T other_instance(T);
template <class T> __device__ T no_instance(T);
__device__ int on_host(int);

__global__ void run(int *p) {
#ifdef USE_HOST_ONLY
  *p = on_host(*p);
#else
  *p = other_signature(*p) + c_linkage(*p) + cpp_linkage(*p) + calib::other_namespace(*p) + other_instance(*p) + no_instance(*p);
#endif
}
void launch(int *p) { run<<<1, 1>>>(p); }
