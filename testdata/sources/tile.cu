// nvcc puts the code of this tile kernel in a fatbin of its own.
#include "cuda_tile.h"

__tile_global__ void tile(int *value) { *value = 1; }

void tile_launch(int *value) { tile<<<1, 1>>>(value); }
