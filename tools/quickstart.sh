#!/usr/bin/env bash
# Installs what is missing, builds build/bin/warpkiln, and takes gated_gemm from its template to the GPU.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

usage="Usage: tools/quickstart.sh [--conda]
With --conda, the compiler and the libraries come from conda-forge into .deps/. That needs micromamba, and no root."

case $* in
  '')
    install_packages "${build_packages[@]}"
    install_remote_headers
    ;;
  --conda)
    create_environment "$deps/conda-tools" "${conda_tools[@]}"
    create_environment "$deps/conda" "${conda_toolchain[@]}"
    use_environments "$deps/conda-tools" "$deps/conda"
    # A build folder keeps the compiler and the libraries that it first found.
    grep -qsF "=$CXX" build/CMakeCache.txt || rm -f build/CMakeCache.txt
    ;;
  -h | --help) echo "$usage" && exit 0 ;;
  *) die "unknown option '$*'"$'\n'"$usage" ;;
esac
install_nvrtc

heading "Building"
[[ -f build/CMakeCache.txt ]] || cmake_options+=(-DWARPKILN_BUILD_TESTS=OFF)
configure build || die "CMake failed, for the reason above"$'\n'"$without_root"
cmake --build build --parallel "$cores" --target warpkiln warpkiln_cli

warpkiln() {
  echo "\$ build/bin/warpkiln $*"
  build/bin/warpkiln "$@"
}

# An empty cache, so that the first request is a real compile on every run.
WARPKILN_CACHE_DIR=$(mktemp -d)
export WARPKILN_CACHE_DIR
trap 'rm -rf "$WARPKILN_CACHE_DIR"' EXIT

report=$(build/bin/warpkiln doctor --json | tr -d '[:space:]') || true
arch=(--arch sm_90)
if [[ $report == *'"gpus":[{'* ]]; then arch=(); fi

heading "Compiling gated_gemm"
warpkiln compile gated_gemm has_mask=true "${arch[@]}"
heading "Asking again, from a new process: it comes from the disk cache"
warpkiln compile gated_gemm has_mask=true "${arch[@]}"

if ((${#arch[@]} > 0)); then
  heading "No GPU was found, so the kernel is compiled but not run. build/bin/warpkiln doctor says why."
  exit 0
fi
heading "Running it, and checking it against the float64 reference"
warpkiln run gated_gemm has_mask=true
heading "Timing it"
warpkiln bench gated_gemm has_mask=true
