#!/usr/bin/env bash
# Builds the fuzz targets with clang, libFuzzer and the sanitizers, and runs each in turn.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

usage="Usage: tools/fuzz.sh [SECONDS [TARGET...]]
Runs each TARGET for SECONDS; by default every file of tests/fuzz/targets/, for 600. The corpus and any input that
fails stay in build-fuzz/. To try one again: FUZZ_TARGET=NAME build-fuzz/bin/warpkiln_fuzz FILE"

seconds=${1:-600}
[[ $seconds != -h && $seconds != --help ]] || { echo "$usage" && exit 0; }
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "'$seconds' is not a number of seconds"$'\n'"$usage"
targets=("${@:2}")
((${#targets[@]} > 0)) || mapfile -t targets < <(basename --suffix=.cpp tests/fuzz/targets/*.cpp)

install_packages "${build_packages[@]}" catch2 clang:clang++ libclang-rt-dev
install_nvrtc
configure build-fuzz -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='-O1 -gline-tables-only' \
  -DWARPKILN_BUILD_TESTS=ON -DWARPKILN_SANITIZE=address,undefined,fuzzer-no-link
cmake --build build-fuzz --parallel "$cores" --target warpkiln_fuzz

for target in "${targets[@]}"; do
  heading "$target"
  corpus=build-fuzz/corpus/$target
  mkdir -p "$corpus"
  FUZZ_TARGET=$target FUZZ_CORPUS=$corpus build-fuzz/bin/warpkiln_fuzz "$corpus" -max_total_time="$seconds" \
    -timeout=30 -print_final_stats=1 -artifact_prefix="build-fuzz/$target-"
done
