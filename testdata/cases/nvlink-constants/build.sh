# Tests which __constant__ variables count towards the limit of 64 KiB, and how -Werror behaves with PTX inputs.
unit() {
  name=$1; printf '%s\n' "$2" > "$name.cu"; shift 2
  nvcc -w -dc "${@:--gencode=arch=compute_80,code=sm_80}" "$name.cu" -o "$name.o"; rm "$name.cu"
}
unit main '__constant__ char first[40000]; __global__ void run(int *p) { *p = first[*p]; } void launch() { run<<<1, 1>>>(0); }'
unit unused '__constant__ char second[40000];'
unit debug '__constant__ char second[40000];' -G -gencode arch=compute_80,code=sm_80
unit pointed '__constant__ char second[40000]; __device__ char *pointer = second;'
unit exact '__constant__ char second[25536]; void upload() { cudaMemcpyToSymbol(second, 0, 1); }'
unit private 'static __constant__ char own[40]; __global__ void read(int *p) { *p = own[*p]; } void launch_read() { read<<<1, 1>>>(0); }'
unit oversized '__constant__ char third[40000], fourth[40000];' -arch=compute_80
unit portable '__device__ int unused_variable;' -arch=compute_80
unit recursive '__device__ int walk(int *p) { return *p < 2 ? *p : walk(p + 1) * walk(p + 2) + 3; } __global__ void deep(int *p) { *p = walk(p); }'
unit turing '__device__ int other_variable;' -gencode arch=compute_75,code=sm_75
