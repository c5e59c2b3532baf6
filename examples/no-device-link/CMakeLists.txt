# No device link covers the relocatable code of these shared libraries. The
# program's link fails on __cudaRegisterLinkedBinary_...
cmake_minimum_required(VERSION 3.18)
project(no_device_link CXX CUDA)
option(HEALTHY "Build the variant that works" OFF)

add_library(calib SHARED ../src/calib.cu)
add_library(digi SHARED ../src/digi.cu)
target_link_libraries(digi PRIVATE calib)
# A device link of digi alone would fail, since it cannot read libcalib.so.
set_target_properties(calib digi PROPERTIES CUDA_SEPARABLE_COMPILATION ON
                                            CUDA_RESOLVE_DEVICE_SYMBOLS OFF)

add_executable(app ../src/main.cc)
target_link_libraries(app PRIVATE digi)

if(HEALTHY)
  include(../../cmake/Nvar.cmake)
  nvar_link_device_archives(app digi calib)
  enable_testing()
  nvar_add_check(OPTIONS --strict)
endif()
