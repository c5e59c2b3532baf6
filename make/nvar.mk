# Rules in the style of SCRAM for CUDA or HIP code that spans shared libraries. They require GNU Make 4.2 or later.
# docs/guide/builds.md has an example.
#
#   $(call nvar_library,NAME,SOURCES,USES)   lib/libNAME.so, and static/libNAME_nv.a or static/libNAME_rocm.a
#   $(call nvar_plugin,NAME,SOURCES,USES)    lib/pluginNAME.so
#   $(call nvar_program,NAME,SOURCES,USES)   bin/NAME
#
# SOURCES are CUDA (*.cu) or HIP (*.hip, *.hip.cc), and C++.
# USES are the libraries that the sources call. A library of the same makefile must be declared before its users.

NVAR ?= nvar
NVCC ?= nvcc
HIPCC ?= hipcc
# This launcher precedes each device link and host link.
NVAR_LAUNCHER ?= $(NVAR) run --
# Outputs are written to the first release area, and all areas are searched in order.
NVAR_AREAS ?= $(or $(CMSSW_BASE),.) $(CMSSW_RELEASE_BASE) $(CMSSW_FULL_RELEASE_BASE)

nvar_in_areas = $(addsuffix /$1$(addprefix /,$(SCRAM_ARCH)),$(NVAR_AREAS))
nvar_own = $(firstword $(call nvar_in_areas,$1))
nvar_objects = $(patsubst %,$(call nvar_own,tmp)/$1/%.o,$2)
nvar_made = $(foreach used,$1,$(value nvar_made_$(used)))
nvar_comma := ,

nvar_cuda_sources = $(filter %.cu,$1)
nvar_hip_sources = $(filter %.hip %.hip.cc,$1)
nvar_gpu_sources = $(call nvar_cuda_sources,$1) $(call nvar_hip_sources,$1)
nvar_is_hip_library = $(filter rocm host,$(value nvar_platform_of_$1))$(wildcard $(addsuffix /lib$1_rocm.a,$(call nvar_in_areas,static)))
nvar_uses_hip = $(strip $(foreach used,$1,$(call nvar_is_hip_library,$(used))))
# The arguments are SOURCES and USES. The result is nv or rocm, as in the name of a device archive. It is host for
# plain C++ that uses HIP libraries, which must not need the CUDA toolkit.
nvar_platform = $(if $(call nvar_cuda_sources,$1),nv,$(if $(call nvar_hip_sources,$1),rocm,$(if $(call nvar_uses_hip,$2),host,nv)))
nvar_flags_nv = $(CUDA_FLAGS)
nvar_flags_rocm = $(HIP_FLAGS)

# This command prints the flags that a device link requires, including indirect libraries from any area.
# Setting NAME_DEVICE_LIBS overrides its output.
nvar_device_libs = $(NVAR) libs $1 $(addprefix --search ,$(wildcard $(call nvar_in_areas,static))) -- $(nvar_flags_$2)
nvar_library_path = $(foreach directory,$(call nvar_in_areas,lib),-L$(directory) -Wl$(nvar_comma)-rpath-link$(nvar_comma)$(directory))

# The arguments of this and of the rules for each platform are NAME, SOURCES, USES, the output file, extra flags for the host link, and the platform.
define nvar_objects_and_device_libs
NVAR_PRODUCTS += $4
nvar_platform_of_$1 := $6
$(if $(and $(call nvar_cuda_sources,$2),$(call nvar_hip_sources,$2)),$(error $1 has both CUDA and HIP sources; make them two products))

$(call nvar_objects,$1,$(filter-out $(call nvar_gpu_sources,$2),$2)): $(call nvar_own,tmp)/$1/%.o: %
	@mkdir -p $$(@D)
	$$(CXX) -c -MMD -MF $$@.d -fPIC $$(CPPFLAGS) $$(CXXFLAGS) $$< -o $$@

$(call nvar_own,tmp)/$1/device.libs: $(call nvar_objects,$1,$2) $(call nvar_made,$3)
	$$(if $$(value $1_DEVICE_LIBS),echo $$($1_DEVICE_LIBS),$$(call nvar_device_libs,$(call nvar_objects,$1,$2),$6)) >$$@.new
	@mv $$@.new $$@

-include $(addsuffix .d,$(call nvar_objects,$1,$2))
endef

define nvar_rules_nv
$(call nvar_own,tmp)/$1/%.cu.o: %.cu
	@mkdir -p $$(@D)
	$$(NVCC) -dc -MMD -MF $$@.d -Xcompiler -fPIC $$(CPPFLAGS) $$(CUDA_FLAGS) $$< -o $$@

$(call nvar_own,tmp)/$1/$1_cudadlink.o: $(call nvar_own,tmp)/$1/device.libs
	$$(NVAR_LAUNCHER) $$(NVCC) -dlink -Xcompiler -fPIC $$(CUDA_FLAGS) $(call nvar_objects,$1,$2) \
		$(addprefix -L,$(call nvar_in_areas,static)) $$(file <$$<) -o $$@

# The host link gets libX.so for each libX_nv.a of the device link. Linking the archive itself would stop the kernels from registering.
$4: $(call nvar_own,tmp)/$1/$1_cudadlink.o
	@mkdir -p $$(@D)
	$$(NVAR_LAUNCHER) $$(CXX) $5 $$(LDFLAGS) $(call nvar_objects,$1,$2) $$< -o $$@ $(nvar_library_path) \
		$(addprefix -l,$3) $$(patsubst %_nv,%,$$(filter -l%_nv,$$(file <$$(<D)/device.libs))) \
		$$(LDLIBS) -lcudadevrt -lcudart
endef

define nvar_rules_rocm
$(call nvar_objects,$1,$(call nvar_hip_sources,$2)): $(call nvar_own,tmp)/$1/%.o: %
	@mkdir -p $$(@D)
	$$(HIPCC) -c -fgpu-rdc -MMD -MF $$@.d -fPIC $$(CPPFLAGS) $$(HIP_FLAGS) -x hip $$< -o $$@

# One command is both the device link and the host link. Older releases of clang would ask for an executable stack.
$4: $(call nvar_own,tmp)/$1/device.libs
	@mkdir -p $$(@D)
	$$(NVAR_LAUNCHER) $$(HIPCC) -fgpu-rdc --hip-link $$(HIP_FLAGS) -Wl,-z,noexecstack $5 $$(LDFLAGS) $(call nvar_objects,$1,$2) -o $$@ \
		$(addprefix -L,$(call nvar_in_areas,static)) $$(file <$$<) $(nvar_library_path) $(addprefix -l,$3) $$(LDLIBS)
endef

define nvar_rules_host
$4: $(call nvar_objects,$1,$2) $(call nvar_made,$3)
	@mkdir -p $$(@D)
	$$(NVAR_LAUNCHER) $$(CXX) $5 $$(LDFLAGS) $(call nvar_objects,$1,$2) -o $$@ $(nvar_library_path) $(addprefix -l,$3) $$(LDLIBS)
endef

# The arguments are NAME, its GPU sources, and the archive.
define nvar_archive
NVAR_PRODUCTS += $3
nvar_made_$1 += $3

$3: $(call nvar_objects,$1,$2)
	@mkdir -p $$(@D)
	$$(NVAR) extract --archive $$@ $$^
endef

nvar_shared := -shared -Wl,-z,defs
nvar_product = $(eval $(call nvar_objects_and_device_libs,$1,$2,$3,$4,$5,$(call nvar_platform,$2,$3)))$(eval \
	$(call nvar_rules_$(nvar_platform_of_$1),$1,$2,$3,$4,$5))
nvar_library = $(call nvar_product,$1,$2,$3,$(call nvar_own,lib)/lib$1.so,$(nvar_shared))$(eval \
	nvar_made_$1 := $(call nvar_own,lib)/lib$1.so)$(if $(strip $(call nvar_gpu_sources,$2)),$(eval \
	$(call nvar_archive,$1,$(call nvar_gpu_sources,$2),$(call nvar_own,static)/lib$1_$(nvar_platform_of_$1).a)))
nvar_plugin = $(call nvar_product,$1,$2,$3,$(call nvar_own,lib)/plugin$1.so,$(nvar_shared))
nvar_program = $(call nvar_product,$1,$2,$3,$(call nvar_own,bin)/$1,)
