__device__ int other_signature(unsigned x) { return x; }
extern "C" __device__ int c_linkage(int x) { return x; }
__device__ int cpp_linkage(int x) { return x; }
namespace digi { __device__ int other_namespace(int x) { return x; } }
template <class T> __device__ T other_instance(T x) { return x; }
template __device__ float other_instance(float);
template <class T> __device__ T no_instance(T x) { return x; }
