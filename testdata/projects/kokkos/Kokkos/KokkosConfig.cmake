# Imitates a Kokkos with RDC: it overwrites the launchers, and marks the
# commands that its launcher is to redirect.
set(_flags -DKOKKOS_DEPENDENCE --relocatable-device-code=true -arch=sm_80)
add_library(Kokkos::kokkos INTERFACE IMPORTED)
target_compile_options(Kokkos::kokkos INTERFACE ${_flags})
target_link_options(Kokkos::kokkos INTERFACE ${_flags})
set(_here ${CMAKE_CURRENT_LIST_DIR})
set(_launcher "${_here}/kokkos_launch_compiler ${_here}/nvcc_wrapper")
foreach(step COMPILE LINK)
  set_property(GLOBAL PROPERTY RULE_LAUNCH_${step}
                               "${_launcher} ${CMAKE_CXX_COMPILER}")
endforeach()
