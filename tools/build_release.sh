#!/usr/bin/env bash
# Builds what users install, into dist/release: one wheel for Python 3.12 and later, and an archive for C and C++ hosts.
# Both carry their libraries, and run on glibc 2.28 or later. It needs micromamba, and no root.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

arch=$(uname -m)
tools=$deps/release-tools
libraries=$deps/release-libraries
build=$PWD/build-release
output=$PWD/dist/release

gather_notices() {
  local package record folder
  for package in "${conda_libraries[@]}"; do
    [[ $package != libsqlite ]] || continue  # It is in the public domain.
    record=$(echo "$libraries/conda-meta/$package"-[0-9]*.json)
    folder=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["extracted_package_dir"])' <"$record")
    cp -r "$folder/info/licenses" "$1/$package"
  done
  cp -r "$deps"/wheel-build/nanobind-*.dist-info/licenses "$1/nanobind"
}

build_wheel() {
  python3 -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$build/wheel" \
    -Cbuild-dir="$build" -Cwheel.py-api=cp312 -Ccmake.define.WARPKILN_WHEEL_EXTRAS="$build/extras/" \
    "${cmake_options[@]/#-D/-Ccmake.define.}" .
  auditwheel repair --plat "manylinux_2_28_$arch" --only-plat --wheel-dir "$output" "$build"/wheel/*.whl 2>"$build/audit.log" ||
    die "auditwheel refused the wheel: $(tail -n 5 "$build/audit.log")"
}

# From the wheel's objects. The libraries get names of their own, so that a host's other versions cannot stand in.
build_archive() {
  local name library binary
  configure "$build" -USKBUILD -DWARPKILN_INSTALL=ON -DCMAKE_INSTALL_LIBDIR=lib
  cmake --build "$build" --target warpkiln warpkiln_cli
  name=warpkiln-$("$build/bin/warpkiln" --version | cut -d ' ' -f 2)-linux-$arch
  local root=$build/archive/$name
  cmake --install "$build" --strip --prefix "$root" >/dev/null
  cp -r "$libraries/include/dlpack" "$root/include"
  cp -r "$build/extras/licenses" "$root/share/doc/warpkiln"
  cp "$build"/extras/libhiredis.* "$root/lib"
  for binary in "$root/bin/warpkiln" "$(realpath "$root/lib/libwarpkiln.so")"; do
    for library in $(patchelf --print-needed "$binary" | grep -E '^lib(sqlite3|crypto|zstd)\.'); do
      cp "$libraries/lib/$library" "$root/lib/warpkiln-$library"
      patchelf --set-soname "warpkiln-$library" "$root/lib/warpkiln-$library"
      patchelf --replace-needed "$library" "warpkiln-$library" "$binary"
    done
    # shellcheck disable=SC2016  # The loader expands it.
    patchelf --set-rpath '$ORIGIN/../lib' "$binary"
  done
  tar --create --gzip --owner=0 --group=0 --file "$output/$name.tar.gz" --directory "$build/archive" "$name"
}

create_environment "$tools" "${conda_tools[@]}" patchelf auditwheel
# OpenSSL reads its configuration, which can load code, from under its prefix. So that is a folder that only root owns.
create_environment "$libraries" --relocate-prefix /opt/warpkiln "${conda_toolchain[@]}"
use_environments "$tools" "$libraries"
install_nvrtc
install_wheels wheel-build "${wheel_builders[@]}"

export CMAKE_BUILD_PARALLEL_LEVEL=$cores PYTHONPATH=$deps/wheel-build
CXXFLAGS+=" -ffile-prefix-map=$PWD/="
# The shared fmt would need a newer libstdc++ than such systems have.
CXXFLAGS+=' -DFMT_HEADER_ONLY'
LDFLAGS+=' -static-libstdc++ -Wl,--as-needed'
export LD_LIBRARY_PATH=$libraries/lib
cmake_options+=("-Dnanobind_DIR=$deps/wheel-build/nanobind/cmake")
rm -rf "$output" "$build"/{archive,extras,wheel}
mkdir -p "$output" "$build/extras/licenses"
gather_notices "$build/extras/licenses"
# It is opened only when a remote needs it, so auditwheel cannot see it. It is asked for by the name in its header.
hiredis=libhiredis.so.$(sed -n 's/^#define HIREDIS_SONAME //p' "$libraries/include/hiredis/hiredis.h")
cp "$libraries/lib/libhiredis.so" "$build/extras/$hiredis"

heading "Building the wheel"
build_wheel
heading "Building the archive"
build_archive
printf '%s\n' "$output"/*
