# Shared variables that several kernels use are laid out in layers, each as thick as its largest.
nvcc -dc -gencode arch=compute_80,code=sm_80 tiles.cu -o tiles.o
nvcc -dc -gencode arch=compute_80,code=sm_80 -DOWN=17000 kernels.cu -o fitting.o
nvcc -dc -gencode arch=compute_80,code=sm_80 -DOWN=48100 kernels.cu -o overflowing.o
