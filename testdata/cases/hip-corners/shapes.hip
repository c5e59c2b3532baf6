// Nothing uses any of this.
#include "lite.h"
__device__ int area(int), edge(int), corner(int);
struct Shape { __device__ virtual int size(int); };
__device__ int Shape::size(int x) { return area(x); }
__device__ int outline(int x) { return edge(x); }
__device__ __attribute__((noinline)) int turn(int x) { return corner(x); }
__device__ void pick(int (**to)(int)) { *to = turn; }
__global__ void draw(int *p) { *p = 1; }
