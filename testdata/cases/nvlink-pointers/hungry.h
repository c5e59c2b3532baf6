// This code uses far more than 64 registers.
static __forceinline__ __device__ int hungry(volatile int *p) {
  int held[90], sum = 0;
#pragma unroll
  for (int i = 0; i < 90; i++) held[i] = p[i];
#pragma unroll
  for (int i = 0; i < 90; i++) sum = sum * p[100] + held[89 - i];
  return sum;
}
