# shellcheck shell=bash
# shellcheck disable=SC2034  # The scripts that source this use its variables.
# What the scripts of tools/ share. Each step first looks for what it would install, so a machine that has
# everything needs neither root nor the network.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
deps=$PWD/.deps
cores=$(nproc)
cmake_options=()

# A package, or `package:command` where any copy of that command will do.
build_packages=(g++:c++ cmake:cmake ninja-build:ninja pkg-config:pkg-config file:file dpkg-dev:dpkg-shlibdeps
  libfmt-dev libspdlog-dev nlohmann-json3-dev libsqlite3-dev libssl-dev libxxhash-dev libzstd-dev libdlpack-dev
  libcli11-dev libcpp-httplib-dev)
# The same from conda-forge. The first list ends up in the binaries, linked or as headers.
conda_libraries=(fmt libsqlite openssl zstd libhiredis spdlog nlohmann_json xxhash cli11 cpp-httplib dlpack)
# Later versions of fmt warn at each call. SQLite's build 100 and up lacks ICU, which needs a newer libstdc++.
conda_toolchain=(gxx_linux-64=13 sysroot_linux-64=2.28 libcurl "${conda_libraries[@]}" 'fmt<11'
  'libsqlite[build_number=">=100"]')
# These go into an environment of their own, since the sysroot asks for kernel headers that are too old for Landlock.
conda_tools=(python=3.12 pip cmake ninja 'kernel-headers_linux-64>=6')
without_root="tools/quickstart.sh --conda builds without root or apt"
wheel_builders=(scikit-build-core==1.2.1 nanobind==3.1.0)

heading() { printf '\n==> %s\n' "$*"; }

die() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

has_command() { command -v "$1" >/dev/null; }

is_installed() {
  if [[ $1 == *:* ]]; then
    has_command "${1#*:}"
  else
    # Without dpkg there is no telling; CMake will name what is missing.
    ! has_command dpkg-query || [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
  fi
}

install_packages() {
  local package missing=() as_root=()
  for package; do is_installed "$package" || missing+=("${package%%:*}"); done
  ((${#missing[@]} > 0)) || return 0
  has_command apt-get ||
    die "apt-get was not found; install your distribution's equivalents of: ${missing[*]}"$'\n'"$without_root"
  if ((EUID != 0)); then
    has_command sudo || die "sudo was not found; as root, run: apt-get install ${missing[*]}"$'\n'"$without_root"
    as_root=(sudo)
  fi
  heading "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || die "apt-get update failed"$'\n'"$without_root"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# try_packages PURPOSE PACKAGE...: for what the build can do without, as on a machine with no network.
try_packages() {
  local purpose=$1
  shift
  (install_packages "$@") || echo "Skipping $purpose: could not install $*"
}

install_remote_headers() {
  local curl=libcurl4-openssl-dev
  # Its three flavours have the same headers, and installing one removes the others.
  if is_installed libcurl4-gnutls-dev || is_installed libcurl4-nss-dev; then curl=; fi
  try_packages "remote caches" libhiredis-dev ${curl:+"$curl"}
}

# create_environment FOLDER ARGUMENT...: from conda-forge, unless it was made with exactly these.
create_environment() {
  local folder=$1
  shift
  [[ $(cat "$folder/requirements" 2>/dev/null) != "$*" ]] || return 0
  [[ $(uname -m) == x86_64 ]] || die "the conda-forge build is for x86_64 alone, and this is $(uname -m)"
  has_command micromamba || die "micromamba was not found; see https://mamba.readthedocs.io for how to install it"
  heading "Installing $folder"
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
  echo "$*" >"$folder/requirements"
}

# use_environments TOOLS TOOLCHAIN: the folders that hold conda_tools and conda_toolchain.
use_environments() {
  export PATH=$1/bin:$PATH CXX=$2/bin/x86_64-conda-linux-gnu-c++
  export CXXFLAGS="-isystem $1/x86_64-conda-linux-gnu/sysroot/usr/include" LDFLAGS=-pthread
  cmake_options+=("-DCMAKE_PREFIX_PATH=$2")
}

# install_wheels FOLDER REQUIREMENT...: into .deps/FOLDER, unless exactly these are there already.
install_wheels() {
  local folder=$deps/$1
  shift
  [[ $(cat "$folder/requirements" 2>/dev/null) != "$*" ]] || return 0
  python3 -m pip --version &>/dev/null || install_packages python3-pip ca-certificates
  heading "Installing $* into $folder"
  rm -rf "$folder"
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --target "$folder" "$@"
  echo "$*" >"$folder/requirements"
}

# The newest CUDA whose cubins this machine's driver loads.
usable_cuda_major() {
  local driver
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || driver=
  if [[ $driver =~ ^([0-9]+)\. ]] && ((BASH_REMATCH[1] < 580)); then echo 12; else echo 13; fi
}

# Whether the first toolkit that the build would find is complete, 12.4 or later, and not too new for the driver.
has_usable_toolkit() {
  local root include version
  for root in "${CUDA_HOME:-}" "${CUDA_PATH:-}" "${CONDA_PREFIX:-}" /usr/local/cuda /opt/cuda /usr; do
    [[ -n $root ]] || continue
    for include in "$root/include" "$root"/targets/*/include; do
      [[ -f $include/cuda.h ]] || continue
      version=$(sed -n 's/^#define CUDA_VERSION \([0-9]*\).*/\1/p' "$include/cuda.h")
      [[ -f $include/nvrtc.h && -d $include/nvtx3 ]] && ((version >= 12040 && ($1 > 12 || version < 13000)))
      return
    done
  done
  return 1
}

install_nvrtc() {
  local major wheels=$deps/cuda/nvidia
  major=$(usable_cuda_major)
  if has_usable_toolkit "$major"; then return; fi
  if ((major == 12)); then
    install_wheels cuda nvidia-{cuda-{nvrtc,runtime,cccl,nvcc},nvtx,nvjitlink}-cu12=='12.9.*'
    cmake_options+=("-DCUDAToolkit_ROOT=$wheels/cuda_nvrtc;$wheels/cuda_runtime;$wheels/nvtx")
    export WARPKILN_NVRTC=${WARPKILN_NVRTC:-$wheels/cuda_nvrtc/lib/libnvrtc.so.12}
  else
    install_wheels cuda nvidia-{cuda-{nvrtc,runtime,cccl,crt},nvtx,nvjitlink}=='13.0.*'
    cmake_options+=("-DCUDAToolkit_ROOT=$wheels/cu13")
    export WARPKILN_NVRTC=${WARPKILN_NVRTC:-$wheels/cu13/lib/libnvrtc.so.13}
  fi
  echo "Using $WARPKILN_NVRTC. If warpkiln doctor shows another NVRTC later, set WARPKILN_NVRTC to this one."
}

# configure FOLDER OPTION...
configure() {
  local folder=$1 generator=()
  shift
  [[ -f $folder/CMakeCache.txt ]] || generator=(-G Ninja)
  cmake -S . -B "$folder" --log-level=WARNING "${generator[@]}" "${cmake_options[@]}" "$@"
}
