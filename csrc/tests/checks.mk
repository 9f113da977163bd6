# Checks of libmanyfit that need tools beyond Python. The top-level Makefile includes this file.
.PHONY: check-c check-arm check-old-cpu check-install

unexport MAKEFLAGS # Ninja cannot use the job server of an older make

CHECKS := build/checks
ARM_ROOT ?= /usr/aarch64-linux-gnu

# $(call build_tests,folder,CMake options)
build_tests = cmake -S csrc -B $(CHECKS)/$(1) -G Ninja --log-level=WARNING -DMANYFIT_TESTS=ON \
	-DMANYFIT_WERROR=ON $(2) && cmake --build $(CHECKS)/$(1)
tests_in = $(CHECKS)/$(1)/tests/manyfit_tests
# GCC warns of every unrolling pragma that UBSan defeats, so the other build judges warnings.
ADDRESS := -DCMAKE_BUILD_TYPE=None -DMANYFIT_SANITIZE=address,undefined -DCMAKE_C_FLAGS='-Og -g1 -w'
THREAD := -DCMAKE_BUILD_TYPE=None -DMANYFIT_SANITIZE=thread -DCMAKE_C_FLAGS='-Og -g1'
STRICTLY := -pedantic -Wall -Wextra -Werror -fsyntax-only

check-c:
	$(CC) -std=c99 $(STRICTLY) csrc/include/manyfit.h
	$(CXX) -x c++ -std=c++11 $(STRICTLY) csrc/include/manyfit.h
	$(call build_tests,address,$(ADDRESS))
	$(call tests_in,address) values
	$(call tests_in,address) refusals
	$(call build_tests,thread,$(THREAD))
	$(call tests_in,thread) threads
	sh csrc/tests/symbols.sh $(CHECKS)/thread/libmanyfit.so $(call tests_in,thread)

$(CHECKS)/results.bin: $(shell find csrc -type f)
	$(call build_tests,native)
	$(call tests_in,native) record $@

# $(call emulate,command): every test, and a comparison with this processor's results
emulate = $(1) values && $(1) refusals && $(1) threads && $(1) compare $(CHECKS)/results.bin

check-arm: $(CHECKS)/results.bin
	$(call build_tests,arm,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc)
	$(call emulate,qemu-aarch64 -L $(ARM_ROOT) $(call tests_in,arm))

check-old-cpu: $(CHECKS)/results.bin
	$(call emulate,qemu-x86_64 -cpu Nehalem $(call tests_in,native))

check-install:
	cmake -S csrc -B $(CHECKS)/install -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug
	cmake --build $(CHECKS)/install
	sh csrc/tests/installed.sh $(CHECKS)/install
