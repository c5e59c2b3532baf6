#include "chain.h"

__device__ int digi::energy(int channel) { return 6 * calib::gain(channel); }

__global__ void measure(int *result) { *result = digi::energy(5); }

int measure_energy() { return result_of(measure); }
