# There are three areas: a full release has Calib and Digi, a patch release rebuilds Digi, and a developer adds a plugin.
# The plugin's device link fails if it is given only the archives of the patch release.
#
#   make AREA=full && make AREA=patch && make AREA=dev [HEALTHY=1]

export SCRAM_ARCH := el9_amd64_gcc12
export CMSSW_BASE := $(AREA)
export CMSSW_RELEASE_BASE := $(if $(filter dev,$(AREA)),patch,$(if $(filter patch,$(AREA)),full))
export CMSSW_FULL_RELEASE_BASE := $(if $(filter dev,$(AREA)),full)
CUDA_FLAGS ?= -arch=sm_80
VPATH := ../src
PACKAGES_full := Calib Digi
PACKAGES_patch := Digi
PACKAGES_dev := Cluster

.DEFAULT_GOAL := all
include ../../make/nvar.mk

ifeq ($(AREA),full)
$(call nvar_library,RecoCalib,calib.cu,)
endif
ifeq ($(AREA),dev)
$(call nvar_plugin,RecoCluster,cluster.cu,RecoDigi)
else
$(call nvar_library,RecoDigi,digi.cu,RecoCalib)
endif

ifndef HEALTHY
RecoCluster_DEVICE_LIBS ?= $(patsubst lib%.a,-l%,$(notdir $(wildcard patch/static/$(SCRAM_ARCH)/*_nv.a)))
endif

.PHONY: all
all: $(NVAR_PRODUCTS)
# A real area has its packages' sources in these directories, from which nvar learns their names.
	@mkdir -p $(addprefix $(AREA)/src/Reco/,$(PACKAGES_$(AREA)))
