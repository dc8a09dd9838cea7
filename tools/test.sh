#!/usr/bin/env bash
# Installs what is missing, checks the style, builds with warnings as errors, and runs the tests.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

usage="Usage: tools/test.sh [--full] [STAGE...]
Stages, all by default: format python build tidy test sanitize wheel
The stage runtime, which --full adds to those, builds and tests Warpkiln without its ops.
--full compiles each file alone, adds clang's static analyzer, sanitizes the ops, the tuner and the CLI as well as the
runtime, takes every case where CI takes a sample, and installs the Python package from a git URL.
With WARPKILN_TEST_SERVERS=required, a test that lacks Redis or SeaweedFS fails rather than being skipped."

# The formatter is pinned, since each version lays code out a little differently.
test_packages=(catch2 ccache:ccache git:git clang-format-14:clang-format-14 clang-tidy:clang-tidy shellcheck:shellcheck
  locales)

# The wheel compiles the library a second time, in another folder, and takes those objects from the first.
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD

sources() {
  local extension patterns=()
  for extension; do patterns+=(-o -name "*.$extension"); done
  find . \( -path './build*' -o -path './.*' -o -path ./shared -o -path ./examples/cute_gemm/cutlass \) -prune -o -type f \( "${patterns[@]:1}" \) -print0 | sort -z
}

stage_format() {
  sources cpp hpp c h cu cuh | xargs -0 clang-format-14 --dry-run --Werror
  sources sh | xargs -0 shellcheck .ci/run
}

stage_python() {
  install_wheels lint ruff==0.14.0 mypy==1.18.2
  "$deps/lint/bin/ruff" check --quiet .
  "$deps/lint/bin/ruff" format --quiet --diff .
  sources py | { grep -zv '^\./tests/' || true; } | PYTHONPATH=$deps/lint xargs -0 -r python3 -m mypy
}

configure_for_tests() {
  local unity=ON
  if $full; then unity=OFF; fi
  configure build -DWARPKILN_BUILD_TESTS=ON -DWARPKILN_WERROR=ON -DWARPKILN_UNITY=$unity \
    -DWARPKILN_SANITIZED_TESTS=OFF "$@"
}

stage_build() {
  configure_for_tests
  cmake --build build --parallel "$cores"
}

# It runs behind the later stages, on the cores that they leave idle.
stage_tidy() {
  local options=(-p build/tidy --quiet --extra-arg=-w)
  if $full; then options+=('--checks=clang-analyzer-*'); fi
  configure_for_tests
  install -D -m 644 -t build/tidy build/compile_commands.json
  # All that the build compiles, grouped as it is there. The stage wheel checks the Python bindings.
  sed -nE 's/^ *"file": "(.*\.(cpp|cxx))",?$/\1/p' build/compile_commands.json | grep -v '/embedded_[a-z_]*\.cpp$' |
    sort -u >build/tidy/files
  nice -n 19 xargs -a build/tidy/files -d '\n' -n 1 -P "$cores" clang-tidy "${options[@]}" &>build/tidy/log &
  tidy_job=$!
  trap 'kill "$tidy_job" 2>/dev/null || true' EXIT
}

finish_tidy() {
  local status=0
  heading "the findings of tidy (at $SECONDS s)"
  wait "$tidy_job" || status=$?
  trap - EXIT
  sed '/^[0-9]* warnings\? generated\.$/d' build/tidy/log
  return "$status"
}

install_seaweedfs() {
  local folder=$deps/seaweedfs
  if [[ -f $folder/complete ]] || has_command weed; then return; fi
  has_command micromamba || return 1
  heading "Installing SeaweedFS into $folder"
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge seaweedfs=4.18 >/dev/null &&
    touch "$folder/complete"
}

run_ctest() {
  install_wheels nvrtc-12.4 nvidia-cuda-nvrtc-cu12=='12.4.*'
  try_packages "the tests of remote caches" redis-server:redis-server openssl:openssl
  install_seaweedfs || echo "Skipping the test on S3: it needs SeaweedFS's weed, or micromamba to install it"
  ctest --parallel "$cores" --output-on-failure --no-tests=error --test-dir "$@"
}

# For tests whose every case the stage test takes.
run_sample() (
  unset WARPKILN_TEST_FULL
  run_ctest "$@"
)

stage_test() {
  configure_for_tests
  run_ctest build
}

stage_sanitize() {
  local sanitizers folder area targets idle
  local areas='base compile deploy equivariant faults formats fuzz input launch network recipe store tuner tuning'
  export LSAN_OPTIONS=suppressions=$PWD/tests/sanitized/leaks.supp UBSAN_OPTIONS=print_stacktrace=1
  # The tests of forking start threads in the child, which ThreadSanitizer otherwise refuses.
  export TSAN_OPTIONS=suppressions=$PWD/tests/sanitized/races.supp:die_after_fork=0:halt_on_error=1
  # Caps on memory mean nothing here, and planning every op takes minutes.
  local unfit='limits: |example workloads|every op'
  # Long sweeps, and tests that mostly wait or drive the ordinary CLI. The stage test runs each of them.
  local slow='in any call|small cases|descriptor past a limit|pass 1 GiB|no spills|a lease lasts|asan:deploy:'
  slow+='|asan:remote:.*(S3|job|worker)|tsan:.*(any moment|slow or lying)'
  slow+='|san:compile:.*(public header|together and alone|share its name)'
  # Sweeps that spend their time in NVRTC, which no sanitizer sees.
  local in_nvrtc='^compile:(after any edit of a header tree|each public header)'
  configure_for_tests -DWARPKILN_SANITIZED_TESTS=ON
  cmake --build build --parallel "$cores" --target sanitized
  if ! $full; then
    run_ctest build --label-regex '^sanitized$' --exclude-regex "$unfit|$slow"
    return
  fi
  # The whole builds below run the other areas.
  run_ctest build --label-regex '^sanitized$' --tests-regex '^(asan:remote|tsan):' --exclude-regex "$unfit"
  targets=(warpkiln_cli)
  for area in $areas; do targets+=("${area}_tests"); done
  for sanitizers in thread address,undefined; do
    folder=build-${sanitizers%%,*}
    configure "$folder" -DWARPKILN_BUILD_TESTS=ON -DWARPKILN_SANITIZE="$sanitizers" -DCMAKE_BUILD_TYPE=None \
      "-DCMAKE_CXX_FLAGS=-g1 -O1" -DWARPKILN_UNITY=ON
    cmake --build "$folder" --parallel "$cores" --target "${targets[@]}"
    # These two sweeps have one thread.
    if [[ $sanitizers == thread ]]; then idle='|each fuzz target|random networks'; else idle=; fi
    run_ctest "$folder" --label-regex "^(${areas// /|})\$" --exclude-regex "$unfit$idle|$in_nvrtc"
    run_sample "$folder" --tests-regex "$in_nvrtc"
  done
}

stage_runtime() {
  configure build-runtime -DWARPKILN_BUILD_TESTS=ON -DWARPKILN_WERROR=ON -DWARPKILN_UNITY=ON -DWARPKILN_WITH_OPS=OFF
  cmake --build build-runtime --parallel "$cores"
  run_sample build-runtime
}

stage_wheel() {
  local folder
  tools/test_python.sh
  for folder in build-wheel-*; do
    find "$folder" -path '*/_native.dir/*' -name 'unity_*.cxx' -exec clang-tidy -p "$folder" --quiet --extra-arg=-w \
      '--header-filter=bindings/python/' {} +
  done
}

full=false
stages=()
for argument; do
  case $argument in
    --full) full=true ;;
    -h | --help) echo "$usage" && exit 0 ;;
    *)
      declare -F "stage_$argument" >/dev/null || die "unknown stage or option '$argument'"$'\n'"$usage"
      stages+=("$argument")
      ;;
  esac
done
if $full; then export WARPKILN_TEST_FULL=1; fi
# A full run starts with the stages that CI lacks, since they are the likeliest to fail.
if $full && ((${#stages[@]} == 0)); then stages=(format python build tidy sanitize runtime wheel test); fi
((${#stages[@]} > 0)) || stages=(format python build tidy test sanitize wheel)

install_packages "${build_packages[@]}" "${test_packages[@]}"
install_remote_headers
install_nvrtc
for stage in "${stages[@]}"; do
  heading "$stage (at $SECONDS s)"
  "stage_$stage"
done
[[ -z ${tidy_job:-} ]] || finish_tidy
heading "Passed in $SECONDS s"
