# The renderer in examples/mesh/, which is built with CMake as a user's project would be.

CI_PACKAGES += cmake libembree-dev libopenexr-dev libtinyobjloader-dev libtbb-dev

MESH := $(BUILD)/mesh
MESH_TYPE ?= Release
MESH_ARGS ?=

.PHONY: render-mesh bench-mesh test-mesh

render-mesh: ## Build the mesh renderer (Embree and OpenEXR) with CMake, in build/mesh (needs ci-setup)
	@cmake -S examples/mesh -B $(MESH) -DCMAKE_BUILD_TYPE=$(MESH_TYPE) -DCMAKE_RULE_MESSAGES=OFF \
		-DCMAKE_TARGET_MESSAGES=OFF --log-level=WARNING >/dev/null
	+@cmake --build $(MESH)

$(BUILD)/knot.obj: bench/mesh/knot.py
	@mkdir -p $(@D)
	python3 -B $< > $@

bench-mesh: render-mesh $(BUILD)/knot.obj ## Time the mesh renderer against its oneTBB twin (MESH_ARGS="--threads 16 --width 1920")
	@python3 -B bench/mesh/compare.py $(MESH) $(BUILD)/knot.obj $(MESH_ARGS)

# None is a build type with no optimisation, which compiles several times as fast.
test-mesh: ## Run the mesh renderer and its twin on good and broken meshes, and cancel them
	@$(MAKE) render-mesh MESH=$(BUILD)/tests/mesh MESH_TYPE=None
	@python3 -B tests/mesh/program.py $(BUILD)/tests/mesh

# For `make lint`. CMake finds these itself.
$(BUILD)/obj/examples/mesh/%: FILE_FLAGS += $(OPENEXR_FLAGS) -DEMBREE_MAJOR=$(EMBREE_MAJOR)
