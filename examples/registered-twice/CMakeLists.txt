# A static library is in the device links of both a shared library and the
# program. Everything links and loads, but the library's kernels do not launch.
cmake_minimum_required(VERSION 3.18)
project(registered_twice CXX CUDA)
option(HEALTHY "Build the variant that works" OFF)

set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(calib STATIC ../src/calib.cu)
add_library(digi SHARED ../src/digi.cu)
add_executable(app ../src/main.cc)
target_link_libraries(app PRIVATE digi)

if(HEALTHY)
  target_link_libraries(digi PRIVATE calib)
else()
  target_link_libraries(digi PUBLIC calib)
endif()
