#!/usr/bin/env bash
# Builds the wheel, installs it into a fresh environment outside the checkout, and runs tests/python against that.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

usage="Usage: tools/test_python.sh [PYTEST_OPTION...]
PYTHON names the interpreter; the tests of PyTorch and CuPy use its copies. By default it is python3, unless that lacks
PyTorch and micromamba can install a CPU build. WARPKILN_TEST_FULL=1 also takes all the tests of cuequivariance-torch,
repeats the run under an old and a new PyTorch, and installs the last commit from a git URL.
WARPKILN_TEST_WHEEL and WARPKILN_TEST_PREFIX name a wheel and an installed tree to test in place of those from build/."
case ${1:-} in -h | --help) echo "$usage" && exit 0 ;; esac

has_module() { "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))"; }

# install_pytorch VERSION: a CPU build, whose interpreter is .deps/pytorch-VERSION/bin/python.
install_pytorch() {
  local folder=$deps/pytorch-$1
  [[ ! -f $folder/complete ]] || return 0
  heading "Installing PyTorch for the CPU into $folder"
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge python=3.12 pip numpy \
    "pytorch=$1=cpu_generic*" >/dev/null && touch "$folder/complete"
}

choose_python() {
  PYTHON=python3
  if has_module python3 torch || ! has_command micromamba; then return; fi
  if install_pytorch 2.10.0; then PYTHON=$deps/pytorch-2.10.0/bin/python; fi
}

# install_afresh FOLDER REQUIREMENT...
install_afresh() {
  "$PYTHON" -m venv "$1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check "${@:2}"
}

# What the equivariant ops and the formulas are compared with. PyTorch brings the rest of what the parts in use need.
add_oracles() (
  # SciPy's wheel is for one version of Python.
  python3() { command "$PYTHON" "$@"; }
  folder=oracles-$(python3 -c 'import sys; print(sys.implementation.cache_tag)')
  install_wheels "$folder" --no-deps --no-compile e3nn==0.6.0 opt_einsum opt_einsum_fx scipy mace-torch==0.3.17 \
    cuequivariance==0.14.0 cuequivariance-torch==0.14.0 boltz==2.2.1 einops einx==0.3.0 frozendict \
    pytorch-lightning lightning-utilities torchmetrics tqdm pyyaml packaging openfold3==0.5.1 protenix==2.0.0 \
    ml-collections absl-py
  echo "$deps/$folder" >>"$(echo env/lib/python3*/site-packages)/peers.pth"
)

# What the whole of MACE imports, with the e3nn that it pins. Only the tests of whole potentials see these.
add_mace_dependencies() {
  local folder
  folder=mace-$("$PYTHON" -c 'import sys; print(sys.implementation.cache_tag)')
  (
    python3() { command "$PYTHON" "$@"; }
    install_wheels "$folder" --no-deps --no-compile e3nn==0.4.4 ase matscipy h5py torch-ema torchmetrics \
      lightning-utilities prettytable wcwidth pandas tqdm configargparse pyyaml lmdb orjson
  )
  export WARPKILN_TEST_MACE=$deps/$folder
}

# The tests of cuequivariance-torch are only in its source archive.
test_as_cuequivariance() {
  local folder=$deps/cuequivariance_torch-0.14.0 sample=()
  if [[ ! -d $folder ]]; then
    env/bin/python -m pip download --quiet --disable-pip-version-check --no-deps --no-binary cuequivariance-torch \
      cuequivariance-torch==0.14.0
    tar --extract --file cuequivariance_torch-0.14.0.tar.gz --directory "$deps"
  fi
  [[ -n ${WARPKILN_TEST_FULL:-} ]] ||
    sample=(-k '(polynomial_export or transpose or triangle) and not (compile or naive or fused_tp)')
  PYTHONPATH=$tests/support run_tests -p cuequivariance_suite -p no:cacheprovider --disable-warnings \
    --config-file /dev/null --rootdir "$folder/tests" "$folder/tests" "${sample[@]}" "$@"
}

# With NVIDIA's wheels in place of a toolkit, both to build and to compile.
test_git_url() (
  unset CUDA_HOME CUDA_PATH WARPKILN_NVRTC
  # pip's clone is then laid out as the checkout is, so that ccache has its objects.
  export TMPDIR=$scratch CCACHE_BASEDIR=$scratch SKBUILD_BUILD_DIR=build CXX=${CXX:-c++}
  export SKBUILD_CMAKE_DEFINE=WARPKILN_WERROR=$werror
  install_afresh "$scratch/from-git" "warpkiln[cu$(usable_cuda_major)] @ git+file://localhost$checkout"
  from-git/bin/warpkiln compile gated_gemm --arch sm_80
  # It reports a failure where there is no GPU.
  grep "$scratch/from-git/.*libnvrtc" <<<"$(from-git/bin/warpkiln doctor || true)"
)

[[ -n ${PYTHON:-} ]] || choose_python
export PYTHON
has_module "$PYTHON" ensurepip || install_packages python3-venv
install_packages "${build_packages[@]}" catch2
install_nvrtc

configure build -DWARPKILN_BUILD_TESTS=ON
cmake --build build --parallel "$cores" --target warpkiln_cli warpkiln_fake_driver cpp_host c_network_host pairformer_host
# With the flags of build/, so that ccache has the library's objects already.
werror=$(sed -n 's/^WARPKILN_WERROR:BOOL=//p' build/CMakeCache.txt)
unity=$(sed -n 's/^WARPKILN_UNITY:BOOL=//p' build/CMakeCache.txt)
wheel=${WARPKILN_TEST_WHEEL:-$PWD/$(tools/build_wheel.sh \
  --config-settings=cmake.define.WARPKILN_{WERROR="$werror",UNITY="$unity"} | tail -n 1)}

checkout=$PWD
tests=$checkout/tests/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
install_afresh "$scratch/env" "$wheel" pytest==9.2.0
export WARPKILN_TEST_FAKE_DRIVER=$checkout/build/fake_driver/libcuda.so.1
export WARPKILN_TEST_CPP_HOST=$checkout/build/bin/cpp_host
export WARPKILN_TEST_C_NETWORK_HOST=$checkout/build/bin/c_network_host
export WARPKILN_TEST_PAIRFORMER_HOST=$checkout/build/bin/pairformer_host
# Status 5 is that of a run whose every file was skipped.
run_tests() { env/bin/python -m pytest --quiet "$@" || (($? == 5)); }

heading "The package alone"
run_tests "$tests/host" --ignore-glob="$tests/host/test_torch_*" "$@"

"$PYTHON" -c 'import site; print(*site.getsitepackages(), sep="\n")' >"$(echo env/lib/python3*/site-packages)/peers.pth"
if has_module "$PYTHON" torch; then add_oracles; fi
heading "With PyTorch, on the CPU and the fake driver"
run_tests "$tests"/host/test_torch_*.py "$@"
if has_module "$PYTHON" torch; then
  heading "The drop-in, by the tests of cuequivariance-torch"
  test_as_cuequivariance "$@"
fi
heading "On a GPU"
run_tests "$tests/gpu" "$@"
heading "The benchmark's page"
env/bin/python -m pip install --quiet --disable-pip-version-check --no-compile matplotlib
run_tests "$tests/host/test_bench_peers.py" -k page "$@"
heading "Whole potentials, and the manual"
if has_module "$PYTHON" torch; then add_mace_dependencies; fi
PYTHONPATH=${WARPKILN_TEST_MACE:-} run_tests "$tests/host/test_torch_potentials.py" "$tests/gpu/test_potentials.py" "$@"
[[ -n ${WARPKILN_TEST_PREFIX:-} ]] || cmake --install "$checkout/build" --prefix "$scratch/prefix" >/dev/null
WARPKILN_TEST_PREFIX=${WARPKILN_TEST_PREFIX:-$scratch/prefix} \
  WARPKILN_TEST_CUDA_HEADERS=$(sed -n 's/^WARPKILN_CUDA_INCLUDE_DIR:PATH=//p' "$checkout/build/CMakeCache.txt") \
  run_tests "$tests/manual" "$@"

if [[ -n ${WARPKILN_TEST_FULL:-} ]]; then
  heading "From a git URL"
  test_git_url
  for version in 2.4.1 2.13.0; do
    has_command micromamba || break
    install_pytorch "$version"
    WARPKILN_TEST_FULL='' PYTHON=$deps/pytorch-$version/bin/python "$checkout/tools/test_python.sh" "$@"
  done
fi
