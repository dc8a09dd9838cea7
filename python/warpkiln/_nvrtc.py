"""Finds NVRTC among the running interpreter's packages, which the library's own search knows nothing of."""

import glob
import os
import sys

_OLDEST = (12, 4)
# Newest first: the distribution, and its library.
_WHEELS = (
    ("nvidia_cuda_nvrtc", "nvidia/cu13/lib/libnvrtc.so.13"),
    ("nvidia_cuda_nvrtc_cu12", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
)


def _is_too_old(site: str, distribution: str) -> bool:
    for record in glob.glob(f"{glob.escape(site)}/{distribution}-[0-9]*.[0-9]*.dist-info"):
        major, minor = os.path.basename(record).split("-")[1].split(".")[:2]
        if major.isdigit() and minor.isdigit() and (int(major), int(minor)) < _OLDEST:
            return True
    return False


def _is_chosen_by_environment() -> bool:
    toolkits = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    return bool(os.environ.get("WARPKILN_NVRTC")) or any(
        os.path.exists(f"{toolkit}/{folder}/libnvrtc.so.{major}")
        for toolkit in toolkits
        for folder in ("lib64", "lib")
        for major in range(12, 20)
    )


def nvrtc_from_wheels() -> str | None:
    """None where the library should search by itself."""
    if _is_chosen_by_environment():
        return None
    # The working folder is no place to load a compiler from.
    for site in filter(os.path.isabs, sys.path):
        for distribution, library in _WHEELS:
            path = os.path.join(site, library)
            # Listing a folder of packages takes milliseconds, so only where the answer is in doubt.
            if os.path.isfile(path) and not (path.endswith(f".{_OLDEST[0]}") and _is_too_old(site, distribution)):
                return path
    return None
