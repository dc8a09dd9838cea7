#!/usr/bin/env bash
# Builds the wheel into dist/, for the interpreter in PYTHON (default python3). Unlike a plain `pip wheel .` it keeps
# its build folder, so a second run compiles only what changed. Arguments are passed on to pip.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

python=${PYTHON:-python3}
tag=$("$python" -c 'import sys; print("cp%d%d" % sys.version_info[:2])')

install_packages "${build_packages[@]}"
"$python" -c 'import os, sysconfig as s; assert os.path.exists(s.get_path("include") + "/Python.h")' 2>/dev/null ||
  install_packages python3-dev
"$python" -m pip --version &>/dev/null || install_packages python3-pip
install_nvrtc
install_wheels wheel-build "${wheel_builders[@]}"

options=("-Cbuild-dir=build-wheel-$tag" "-Ccmake.define.nanobind_DIR=$deps/wheel-build/nanobind/cmake")
for option in "${cmake_options[@]}"; do options+=("-Ccmake.define.${option#-D}"); done
if has_command ccache; then options+=(-Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache); fi

rm -f dist/warpkiln-*-"$tag"-*.whl
# The compiler is named, or the one that Python was built with would be used, and ccache could share nothing.
CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$cores PYTHONPATH=$deps/wheel-build \
  "$python" -m pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation --wheel-dir dist \
  "${options[@]/#-C/--config-settings=}" "$@" .
echo dist/warpkiln-*-"$tag"-*.whl
