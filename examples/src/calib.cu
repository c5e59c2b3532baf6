#include "chain.h"

__device__ int calib::gain(int channel) { return channel + 2; }
