# Runs every link of a project through `nvar run`, without editing the project.
# To use it, set CMAKE_PROJECT_INCLUDE to the path of this file.
include_guard(GLOBAL)

find_program(NVAR_EXECUTABLE nvar REQUIRED)
set(NVAR_RUN_OPTIONS
    ""
    CACHE STRING "Options of nvar run, such as --pre")

# CMAKE_<LANG>_LINKER_LAUNCHER does not apply to the device link, but
# RULE_LAUNCH_LINK does.
get_property(_nvar_earlier GLOBAL PROPERTY RULE_LAUNCH_LINK)
set_property(
  GLOBAL
  PROPERTY RULE_LAUNCH_LINK
           "${_nvar_earlier} \"${NVAR_EXECUTABLE}\" run ${NVAR_RUN_OPTIONS} --")
unset(_nvar_earlier)
