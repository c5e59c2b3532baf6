# nvar's functions for CMake 3.18 and later. docs/guide/builds.md has examples.
include_guard(GLOBAL)
cmake_policy(VERSION 3.18...4.4)

find_program(NVAR_EXECUTABLE nvar REQUIRED)

# Builds lib<library>_nv.a, with the device code of a library's own objects.
#
# The archive is written to the current build directory, or to OUTPUT. The
# target <library>_nv builds it, and the library's property NVAR_DEVICE_ARCHIVE
# holds its path.
function(nvar_device_archive library)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OUTPUT" "")
  if(NOT arg_OUTPUT)
    set(arg_OUTPUT "lib${library}_nv.a")
  endif()
  get_filename_component(archive "${arg_OUTPUT}" ABSOLUTE BASE_DIR
                         "${CMAKE_CURRENT_BINARY_DIR}")
  get_filename_component(directory "${archive}" DIRECTORY)
  file(MAKE_DIRECTORY "${directory}")
  add_custom_command(
    OUTPUT "${archive}"
    COMMAND "${NVAR_EXECUTABLE}" extract --archive "${archive}"
            "$<TARGET_OBJECTS:${library}>"
    DEPENDS ${library} "$<TARGET_OBJECTS:${library}>"
    COMMENT "Extracting the device code of ${library}"
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(
    ${library}_nv ALL
    DEPENDS "${archive}"
    COMMENT "Building the device archive of ${library}")
  set_property(TARGET ${library} PROPERTY NVAR_DEVICE_ARCHIVE "${archive}")
endfunction()

# Links shared libraries to a target, and passes their device archives to its
# device link only. The target and the libraries use the shared CUDA runtime.
#
# The target must have been created under policy CMP0105, as it is after
# cmake_minimum_required(VERSION 3.18).
function(nvar_link_device_archives target)
  find_package(CUDAToolkit REQUIRED)
  foreach(library IN LISTS ARGN)
    if(NOT TARGET ${library}_nv)
      nvar_device_archive(${library})
    endif()
    get_target_property(archive ${library} NVAR_DEVICE_ARCHIVE)
    target_link_options(${target} PRIVATE "$<DEVICE_LINK:${archive}>")
    add_dependencies(${target} ${library}_nv)
  endforeach()
  target_link_libraries(${target} PRIVATE ${ARGN} CUDA::cudart)
  set_property(TARGET ${target} PROPERTY CUDA_RESOLVE_DEVICE_SYMBOLS ON)
  set_property(TARGET ${target} ${ARGN} PROPERTY CUDA_RUNTIME_LIBRARY Shared)
endfunction()

# Adds a test, named nvar or NAME, that runs `nvar check --build` on the entire
# build tree with these OPTIONS.
function(nvar_add_check)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME" "OPTIONS")
  if(NOT arg_NAME)
    set(arg_NAME nvar)
  endif()
  add_test(NAME ${arg_NAME} COMMAND "${NVAR_EXECUTABLE}" check --build
                                    "${CMAKE_BINARY_DIR}" ${arg_OPTIONS})
endfunction()
