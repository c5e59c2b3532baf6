# Rules in the style of SCRAM for CUDA code that spans shared libraries. They require GNU Make 4.2 or later.
# docs/guide/builds.md has an example.
#
#   $(call nvar_library,NAME,SOURCES,USES)   lib/libNAME.so, and static/libNAME_nv.a
#   $(call nvar_plugin,NAME,SOURCES,USES)    lib/pluginNAME.so
#   $(call nvar_program,NAME,SOURCES,USES)   bin/NAME
#
# USES are the libraries that the sources call. A library of the same makefile must be declared before its users.

NVAR ?= nvar
NVCC ?= nvcc
# This launcher precedes each device link and host link.
NVAR_LAUNCHER ?= $(NVAR) run --
# Outputs are written to the first release area, and all areas are searched in order.
NVAR_AREAS ?= $(or $(CMSSW_BASE),.) $(CMSSW_RELEASE_BASE) $(CMSSW_FULL_RELEASE_BASE)

nvar_in_areas = $(addsuffix /$1$(addprefix /,$(SCRAM_ARCH)),$(NVAR_AREAS))
nvar_own = $(firstword $(call nvar_in_areas,$1))
nvar_objects = $(patsubst %,$(call nvar_own,tmp)/$1/%.o,$2)
nvar_comma := ,

# This command prints the flags that a device link requires, including indirect libraries from any area.
# Setting NAME_DEVICE_LIBS overrides its output.
nvar_device_libs = $(NVAR) libs $1 $(addprefix --search ,$(wildcard $(call nvar_in_areas,static))) -- $(CUDA_FLAGS)

# The arguments are NAME, SOURCES, USES, the output file, and extra flags for the host link.
define nvar_product
NVAR_PRODUCTS += $4

$(call nvar_own,tmp)/$1/%.cu.o: %.cu
	@mkdir -p $$(@D)
	$$(NVCC) -dc -MMD -MF $$@.d -Xcompiler -fPIC $$(CPPFLAGS) $$(CUDA_FLAGS) $$< -o $$@

$(call nvar_objects,$1,$(filter-out %.cu,$2)): $(call nvar_own,tmp)/$1/%.o: %
	@mkdir -p $$(@D)
	$$(CXX) -c -MMD -MF $$@.d -fPIC $$(CPPFLAGS) $$(CXXFLAGS) $$< -o $$@

$(call nvar_own,tmp)/$1/device.libs: $(call nvar_objects,$1,$2) $(foreach used,$3,$(value nvar_made_$(used)))
	$$(if $$(value $1_DEVICE_LIBS),echo $$($1_DEVICE_LIBS),$$(call nvar_device_libs,$(call nvar_objects,$1,$2))) >$$@.new
	@mv $$@.new $$@

$(call nvar_own,tmp)/$1/$1_cudadlink.o: $(call nvar_own,tmp)/$1/device.libs
	$$(NVAR_LAUNCHER) $$(NVCC) -dlink -Xcompiler -fPIC $$(CUDA_FLAGS) $(call nvar_objects,$1,$2) \
		$(addprefix -L,$(call nvar_in_areas,static)) $$(file <$$<) -o $$@

# The host link gets libX.so for each libX_nv.a of the device link. Linking the archive itself would stop the kernels from registering.
$4: $(call nvar_own,tmp)/$1/$1_cudadlink.o
	@mkdir -p $$(@D)
	$$(NVAR_LAUNCHER) $$(CXX) $5 $$(LDFLAGS) $(call nvar_objects,$1,$2) $$< -o $$@ \
		$(foreach directory,$(call nvar_in_areas,lib),-L$(directory) -Wl$(nvar_comma)-rpath-link$(nvar_comma)$(directory)) \
		$(addprefix -l,$3) $$(patsubst %_nv,%,$$(filter -l%_nv,$$(file <$$(<D)/device.libs))) \
		$$(LDLIBS) -lcudadevrt -lcudart

-include $(addsuffix .d,$(call nvar_objects,$1,$2))
endef

define nvar_archive
NVAR_PRODUCTS += $3
nvar_made_$1 := $3 $(call nvar_own,lib)/lib$1.so

$3: $(call nvar_objects,$1,$(filter %.cu,$2))
	@mkdir -p $$(@D)
	$$(NVAR) extract --archive $$@ $$^
endef

nvar_shared := -shared -Wl,-z,defs
nvar_library = $(eval $(call nvar_product,$1,$2,$3,$(call nvar_own,lib)/lib$1.so,$(nvar_shared)))$(eval \
	$(call nvar_archive,$1,$2,$(call nvar_own,static)/lib$1_nv.a))
nvar_plugin = $(eval $(call nvar_product,$1,$2,$3,$(call nvar_own,lib)/plugin$1.so,$(nvar_shared)))
nvar_program = $(eval $(call nvar_product,$1,$2,$3,$(call nvar_own,bin)/$1,))
