#include "chain.h"

__global__ void cluster(int *result) { *result = digi::energy(1) + digi::energy(2); }

int cluster_energy() { return result_of(cluster); }
