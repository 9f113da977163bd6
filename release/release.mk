# Building and checking a release, on Linux. The top-level Makefile includes this file.
.PHONY: wheels check-wheel check-wheels check-source check-versions

# The tools have an environment of their own, so that the wheels can borrow nothing from .venv.
TOOLS := build/release/tools
with_tools = PATH="$(CURDIR)/$(TOOLS)/bin:$$PATH" $(1)

$(TOOLS)/installed: release/requirements.txt
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python -m pip install --quiet --requirement $<
	touch $@

# PLATFORMS narrows these two, as in `make check-wheels PLATFORMS="native windows-x86_64"`.
wheels: $(TOOLS)/installed
	$(call with_tools,python release/build_wheels.py $(PLATFORMS))

check-wheels: wheels
	ARM_ROOT=$(ARM_ROOT) $(call with_tools,python release/check_wheels.py $(PLATFORMS))

check-wheel: PLATFORMS := native
check-wheel: check-wheels

check-source: PLATFORMS := native
check-source: wheels
	$(call with_tools,python release/check_source.py)

# ARGS goes to pytest. NEWEST_PYTHON may name a later Python, which has later packages.
VERSIONS ?= oldest newest without-jax
NEWEST_PYTHON ?= $(PYTHON)
check-versions: PLATFORMS := native
check-versions: wheels
	for versions in $(VERSIONS); do \
		$(call with_tools,sh release/check_versions.sh $$versions "$(NEWEST_PYTHON)" $(ARGS)) || exit; \
	done
