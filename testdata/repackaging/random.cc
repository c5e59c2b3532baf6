// Prints a checksum of what each of cuRAND's generators draws.
#include <cuda_runtime.h>
#include <curand.h>

#include <cstdio>
#include <vector>

int main() {
  const size_t count = 1 << 20;
  float* numbers = nullptr;
  cudaMalloc(&numbers, count * sizeof(float));
  for (auto kind : {CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A, CURAND_RNG_PSEUDO_MTGP32,
                    CURAND_RNG_PSEUDO_MT19937, CURAND_RNG_PSEUDO_PHILOX4_32_10, CURAND_RNG_QUASI_SOBOL32,
                    CURAND_RNG_QUASI_SCRAMBLED_SOBOL32, CURAND_RNG_QUASI_SOBOL64, CURAND_RNG_QUASI_SCRAMBLED_SOBOL64}) {
    curandGenerator_t generator;
    if (curandCreateGenerator(&generator, kind)) return 1;
    for (bool is_normal : {false, true}) {
      if (is_normal ? curandGenerateNormal(generator, numbers, count, 0, 1) : curandGenerateUniform(generator, numbers, count))
        return 1;
      std::vector<unsigned> words(count);
      if (cudaMemcpy(words.data(), numbers, count * sizeof(float), cudaMemcpyDeviceToHost)) return 1;
      unsigned long long sum = 0;
      for (unsigned word : words) sum = sum * 1099511628211ull + word;
      printf("%d %d %llx\n", kind, is_normal, sum);
    }
  }
}
