#!/usr/bin/env bash
# Tests what tools/build_release.sh made. Its programs run on glibc 2.28, and its C++ host has the system's compiler.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

checkout=$PWD
libraries=$deps/release-libraries
sysroot=$libraries/x86_64-conda-linux-gnu/sysroot
[[ -d dist/release && -d $sysroot ]] || die "there is no release to test; run tools/build_release.sh first"
install_nvrtc
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export WARPKILN_CACHE_DIR=$scratch/cache
# The system's own copy may need a newer glibc.
cp "$libraries/lib/libgcc_s.so.1" .
on_old_glibc() { "$sysroot/lib64/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$sysroot/lib64:$scratch" "$@"; }

# finds_hiredis COMMAND: only with that library does a worker get as far as a port that is reserved, but not listening.
finds_hiredis() {
  "$deps/release-tools/bin/python3" - "$1" <<'SOURCE'
import os, socket, subprocess, sys

with socket.socket() as reserved:
    reserved.bind(("127.0.0.1", 0))
    os.environ["WARPKILN_REMOTE"] = "redis://%s:%d?trust=unsigned" % reserved.getsockname()
    said = subprocess.run([sys.argv[1], "worker"], capture_output=True, text=True).stderr
assert "Connection refused" in said, said
SOURCE
}

heading "The archive"
mkdir archive
tar --extract --strip-components=1 --file "$checkout"/dist/release/*.tar.gz --directory archive
on_old_glibc archive/bin/warpkiln compile "$checkout/examples/scale" --arch 80
on_old_glibc archive/bin/warpkiln bundle keygen key
finds_hiredis archive/bin/warpkiln
cat >host.cpp <<'SOURCE'
#include <warpkiln/warpkiln.hpp>

int main(int, char** arguments) {
  warpkiln::Runtime runtime;
  runtime.load_template(arguments[1]);
  try {
    runtime.load_template("absent");
  } catch (const warpkiln::Error&) {
    return 0;
  }
  return 1;
}
SOURCE
c++ -std=c++20 host.cpp -Iarchive/include -Larchive/lib -lwarpkiln -Wl,-rpath,"$scratch/archive/lib" -o host
./host "$checkout/examples/scale"

heading "The wheel"
"$deps/release-tools/bin/python3" -m venv env
env/bin/python -m pip install --quiet --disable-pip-version-check "$checkout"/dist/release/*.whl
on_old_glibc env/lib/python3.12/site-packages/warpkiln/warpkiln compile gated_gemm --arch 90
finds_hiredis env/bin/warpkiln
PYTHONPATH=$(env/bin/python -c 'import site; print(site.getsitepackages()[0])') \
  on_old_glibc "$(realpath env/bin/python)" -c 'import warpkiln; warpkiln.Runtime(); warpkiln.Network.builtin("boltz2_sampler")'

heading "The walk-throughs"
WARPKILN_TEST_WHEEL=$(echo "$checkout"/dist/release/*.whl) WARPKILN_TEST_PREFIX=$scratch/archive WARPKILN_TEST_FULL='' \
  "$checkout/tools/test_python.sh" -k walkthrough
heading Passed
