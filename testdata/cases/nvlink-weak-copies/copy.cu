#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
__device__ int JOIN(absent_, NAME)(int *);
inline __noinline__ __device__ int step(int *p) {
  int sum = 0;
#ifdef HUNGRY
  int held[90];
#pragma unroll
  for (int i = 0; i < 90; i++) held[i] = ((volatile int *)p)[i];
#pragma unroll
  for (int i = 0; i < 90; i++) sum = sum * ((volatile int *)p)[100] + held[89 - i];
#endif
  return JOIN(absent_, NAME)(p) + sum + 1;
}
__device__ int JOIN(keep_, NAME)(int *p) { return step(p); }
