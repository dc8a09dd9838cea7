find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
# From fmt 12 on, its core.h has fmt::format only on request.
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)
endif()
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(SQLite3 REQUIRED)
# Recent CMake 4 renames the target, and warns of the old name.
if(TARGET SQLite3::SQLite3)
  set(sqlite_target SQLite3::SQLite3)
else()
  set(sqlite_target SQLite::SQLite3)
endif()
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_path(WARPKILN_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(WARPKILN_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
find_path(WARPKILN_ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(WARPKILN_ZSTD_LIBRARY zstd REQUIRED)

if(WARPKILN_BUILD_CLI)
  find_path(WARPKILN_HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
  add_library(warpkiln_httplib INTERFACE)
  target_include_directories(warpkiln_httplib SYSTEM INTERFACE ${WARPKILN_HTTPLIB_INCLUDE_DIR})
  # cpp-httplib is one header, but Debian's and Ubuntu's copy needs the library that they split from it.
  find_package(PkgConfig QUIET)
  pkg_check_modules(WARPKILN_SPLIT_HTTPLIB QUIET IMPORTED_TARGET cpp-httplib)
  if(WARPKILN_SPLIT_HTTPLIB_INCLUDEDIR STREQUAL WARPKILN_HTTPLIB_INCLUDE_DIR)
    target_link_libraries(warpkiln_httplib INTERFACE PkgConfig::WARPKILN_SPLIT_HTTPLIB)
  endif()
endif()

# Headers alone: these libraries are opened at run time, and only by a host that has a remote.
if(WARPKILN_WITH_REMOTE)
  find_path(WARPKILN_HIREDIS_INCLUDE_DIR hiredis/hiredis.h)
  find_path(WARPKILN_CURL_INCLUDE_DIR curl/curl.h)
endif()

# Headers alone: the driver and NVRTC are opened at run time, so the build needs neither nvcc nor a GPU.
set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} $ENV{CONDA_PREFIX} /usr/local/cuda /opt/cuda
               ${PROJECT_SOURCE_DIR}/.deps/cuda/nvidia/cu13)
if(SKBUILD)
  # NVIDIA's wheels, in the environment that pip builds in.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                  OUTPUT_VARIABLE wheel_roots)
  list(TRANSFORM wheel_roots APPEND /nvidia/cu13)
  list(APPEND cuda_roots ${wheel_roots})
endif()
set(cuda_suffixes include targets/x86_64-linux/include targets/sbsa-linux/include)
find_path(WARPKILN_CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_roots} PATH_SUFFIXES ${cuda_suffixes})
find_path(WARPKILN_NVRTC_INCLUDE_DIR nvrtc.h HINTS ${cuda_roots} PATH_SUFFIXES ${cuda_suffixes})
find_path(WARPKILN_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${cuda_roots} PATH_SUFFIXES ${cuda_suffixes})
if(NOT WARPKILN_CUDA_INCLUDE_DIR OR NOT WARPKILN_NVRTC_INCLUDE_DIR OR NOT WARPKILN_NVTX_INCLUDE_DIR)
  message(FATAL_ERROR "cuda.h, nvrtc.h or nvtx3/ was not found. Set CUDA_HOME to a CUDA toolkit, or let "
                      "tools/quickstart.sh install the headers into .deps/.")
endif()
# Noted beside the binaries, and not installed, so that a build against .deps/ runs with nothing set.
cmake_path(GET WARPKILN_NVRTC_INCLUDE_DIR PARENT_PATH toolkit_root)
set(WARPKILN_BUILD_TOOLKIT "${toolkit_root}" CACHE PATH "Where to look for NVRTC when it is nowhere else")
foreach(folder ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  file(WRITE ${folder}/warpkiln-toolkit.txt "${WARPKILN_BUILD_TOOLKIT}\n")
endforeach()

add_library(warpkiln_cuda_headers INTERFACE)
target_include_directories(warpkiln_cuda_headers SYSTEM INTERFACE ${WARPKILN_CUDA_INCLUDE_DIR}
                           ${WARPKILN_NVRTC_INCLUDE_DIR} ${WARPKILN_NVTX_INCLUDE_DIR})
