# Runs every link of a project through `nvar run`, without editing the project.
# To use it, set CMAKE_PROJECT_INCLUDE to the path of this file.
include_guard(GLOBAL)
cmake_policy(VERSION 3.18...4.4)

find_program(NVAR_EXECUTABLE nvar REQUIRED)
set(NVAR_RUN_OPTIONS
    ""
    CACHE STRING "Options of nvar run, such as --pre")

# Adds nvar to the launcher of a scope, such as GLOBAL or "TARGET name".
#
# CMAKE_<LANG>_LINKER_LAUNCHER does not apply to the device link, but
# RULE_LAUNCH_LINK does. nvar comes first, because a launcher such as Kokkos's
# decides by the program that follows it.
function(_nvar_add_launcher)
  get_property(earlier ${ARGN} PROPERTY RULE_LAUNCH_LINK)
  set(nvar "\"${NVAR_EXECUTABLE}\" run ${NVAR_RUN_OPTIONS} --")
  if(earlier MATCHES "(&&|;|^ *[A-Za-z_0-9]+=[^ ]*) *$")
    # The earlier launcher is shell syntax, and no program that nvar could run.
    set_property(${ARGN} PROPERTY RULE_LAUNCH_LINK "${earlier} ${nvar}")
  elseif(earlier MATCHES "^ *[A-Za-z_0-9]+=")
    set_property(${ARGN} PROPERTY RULE_LAUNCH_LINK "${nvar} env ${earlier}")
  elseif(earlier OR ARGV0 STREQUAL "GLOBAL")
    set_property(${ARGN} PROPERTY RULE_LAUNCH_LINK "${nvar} ${earlier}")
  endif()
endfunction()

# Adds nvar to the launchers by which a directory, its targets and its
# subdirectories override the global one.
function(_nvar_add_launchers_below directory)
  get_property(
    targets
    DIRECTORY "${directory}"
    PROPERTY BUILDSYSTEM_TARGETS)
  get_property(
    subdirectories
    DIRECTORY "${directory}"
    PROPERTY SUBDIRECTORIES)
  foreach(target IN LISTS targets)
    _nvar_add_launcher(TARGET ${target})
  endforeach()
  foreach(subdirectory IN LISTS subdirectories)
    _nvar_add_launchers_below("${subdirectory}")
  endforeach()
  _nvar_add_launcher(DIRECTORY "${directory}")
endfunction()

# Runs after the project's own code, since that may set a launcher too, as
# find_package(Kokkos) does.
function(_nvar_add_launchers)
  _nvar_add_launchers_below("${CMAKE_SOURCE_DIR}")
  _nvar_add_launcher(GLOBAL)
endfunction()

if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19)
  # Deferring twice puts the call after those that the project defers itself.
  cmake_language(
    DEFER
    DIRECTORY
    "${CMAKE_SOURCE_DIR}"
    CALL
    cmake_language
    DEFER
    CALL
    _nvar_add_launchers)
else()
  _nvar_add_launcher(GLOBAL)
  message(STATUS "nvar: with CMake 3.18, a project that sets RULE_LAUNCH_LINK, "
                 "as find_package(Kokkos) does, removes nvar from its links")
endif()
