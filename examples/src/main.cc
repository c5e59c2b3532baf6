#include <cstdio>

#include "chain.h"

int main() {
    int energy = measure_energy();
    std::printf(energy < 0 ? "CUDA error %d\n" : "energy %d\n", energy < 0 ? -energy : energy);
    return energy == 42 ? 0 : 1;
}
