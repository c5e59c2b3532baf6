__device__ int large(int), medium(int), small(int);
template <int> __global__ void alone(int *p) { *p = large(*p); }
template <int> __global__ void together(int *p) {
  __shared__ volatile char own[OWN];
  own[*p] = 1;
  *p = medium(*p) + small(*p) + own[2];
}
void launch(int *p) {
  alone<0><<<1, 1>>>(p), alone<1><<<1, 1>>>(p);
  together<0><<<1, 1>>>(p), together<1><<<1, 1>>>(p);
}
