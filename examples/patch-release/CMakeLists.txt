# CMake builds the developer's plugin against the two releases that the
# Makefile builds. Its device link lacks a library of the full release.
cmake_minimum_required(VERSION 3.18)
project(patch_release CXX CUDA)
option(HEALTHY "Build the variant that works" OFF)

add_library(cluster MODULE ../src/cluster.cu)
set_target_properties(cluster PROPERTIES CUDA_SEPARABLE_COMPILATION ON
                                         CUDA_RUNTIME_LIBRARY Shared)

# Links a library of a release: its device archive, and its host code.
function(use area library)
  set(top "${CMAKE_CURRENT_SOURCE_DIR}/${area}")
  set(stem "el9_amd64_gcc12/lib${library}")
  target_link_options(cluster PRIVATE
                      "$<DEVICE_LINK:${top}/static/${stem}_nv.a>")
  target_link_libraries(cluster PRIVATE "${top}/lib/${stem}.so")
endfunction()

use(patch RecoDigi)
if(HEALTHY)
  use(full RecoCalib)
endif()
