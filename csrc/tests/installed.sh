#!/bin/sh
# installed.sh BUILD: install a CMake build elsewhere, and use it through pkg-config and CMake.
set -eu
example=$PWD/examples/bootstrap_qda.c
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cmake --install "$1" --prefix "$work/prefix" >/dev/null
cd "$work"

PKG_CONFIG_PATH=$(dirname "$(find "$work/prefix" -name manyfit.pc)")
export PKG_CONFIG_PATH
# shellcheck disable=SC2046
${CC:-cc} -Wall -Werror -pthread "$example" $(pkg-config --cflags --libs manyfit) -o by_pkg_config
LD_LIBRARY_PATH=$(pkg-config --variable=libdir manyfit) ./by_pkg_config |
    grep "libmanyfit $(pkg-config --modversion manyfit): 10000 refits, 0 failed"

cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.20)
project(caller CXX)
find_package(manyfit REQUIRED)
add_executable(by_cmake caller.cpp)
target_link_libraries(by_cmake manyfit::manyfit)
END
printf '#include <manyfit.h>\nint main() { return !mf_isa_supported(MF_ISA_BEST); }\n' >caller.cpp
cmake -S . -B build -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build build >/dev/null
build/by_cmake
