# Tests definitions that were meant to match a declaration, but do not.
nvcc -dc -arch=sm_75 user.cu -o user.o
nvcc -dc -arch=sm_75 definitions.cu -o definitions.o
nvcc -dc -gencode arch=compute_75,code=lto_75 -gencode arch=compute_75,code=compute_75 user.cu -o user_lto.o
nvcc -dc -arch=sm_75 -DUSE_HOST_ONLY user.cu -o host_user.o
echo 'int on_host(int x) { return x; }' | g++ -x c++ -c - -o on_host.o
