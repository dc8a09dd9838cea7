#!/usr/bin/env bash
# A compiler launcher: borrow_object.sh BUILD COMPILER ARGUMENT...
# Takes a fetched Warpkiln's objects from the folder BUILD, which saves minutes. The bindings are compiled all the same,
# since they need the include paths of every layer.
set -euo pipefail
build=$1
shift
if [[ " $* " =~ \ -o\ (_deps/warpkiln-build/([^ ]+))\  && ${BASH_REMATCH[2]} != */warpkiln_bindings.dir/* ]]; then
  exec cp "$build/${BASH_REMATCH[2]}" "${BASH_REMATCH[1]}"
fi
exec "$@"
