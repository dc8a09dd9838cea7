// Devices, contexts, streams and capture.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <sstream>

#include "fake_driver/state.hpp"

namespace fake_driver {
namespace {

constexpr std::array<Gpu, 7> kModels{{{80, "NVIDIA A100-SXM4-80GB", 108, 166912},
                                      {86, "NVIDIA A10", 72, 101376},
                                      {87, "Orin", 16, 166912},
                                      {89, "NVIDIA L40S", 142, 101376},
                                      {90, "NVIDIA H100 80GB HBM3", 132, 232448},
                                      {100, "NVIDIA B200", 148, 232448},
                                      {120, "NVIDIA GeForce RTX 5090", 170, 101376}}};

thread_local std::array<CUcontext, 16> context_stack{};
thread_local std::size_t context_depth = 0;

const char* variable_or(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

const char* error_name(CUresult result) {
  switch (result) {
    case CUDA_SUCCESS: return "CUDA_SUCCESS";
    case CUDA_ERROR_INVALID_VALUE: return "CUDA_ERROR_INVALID_VALUE";
    case CUDA_ERROR_OUT_OF_MEMORY: return "CUDA_ERROR_OUT_OF_MEMORY";
    case CUDA_ERROR_NO_DEVICE: return "CUDA_ERROR_NO_DEVICE";
    case CUDA_ERROR_INVALID_DEVICE: return "CUDA_ERROR_INVALID_DEVICE";
    case CUDA_ERROR_INVALID_IMAGE: return "CUDA_ERROR_INVALID_IMAGE";
    case CUDA_ERROR_INVALID_CONTEXT: return "CUDA_ERROR_INVALID_CONTEXT";
    case CUDA_ERROR_NO_BINARY_FOR_GPU: return "CUDA_ERROR_NO_BINARY_FOR_GPU";
    case CUDA_ERROR_INVALID_HANDLE: return "CUDA_ERROR_INVALID_HANDLE";
    case CUDA_ERROR_NOT_FOUND: return "CUDA_ERROR_NOT_FOUND";
    case CUDA_ERROR_NOT_SUPPORTED: return "CUDA_ERROR_NOT_SUPPORTED";
    case CUDA_ERROR_INVALID_CLUSTER_SIZE: return "CUDA_ERROR_INVALID_CLUSTER_SIZE";
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
    default: return nullptr;
  }
}

}  // namespace

State& state() {
  static auto* const instance = [] {
    // A child lacks the thread that may have held the mutex at the fork.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&state().mutex); });
    return new State;
  }();
  return *instance;
}

CUcontext current_context() { return context_depth == 0 ? nullptr : context_stack.at(context_depth - 1); }

bool is_gpu(CUdevice device) { return device >= 0 && static_cast<std::size_t>(device) < state().gpus.size(); }

bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

bool is_capturing(CUstream stream) { return !is_default(stream) && stream->capture != CU_STREAM_CAPTURE_STATUS_NONE; }

CUresult forbid_during_capture() {
  const Lock lock(state().mutex);
  CUresult result = CUDA_SUCCESS;
  for (CUstream stream : state().streams) {
    if (!is_capturing(stream)) continue;
    stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return result;
}

bool is_initialised() { return state().initialised; }

CUcontext new_context(int device) {
  cuInit(0);
  const Lock lock(state().mutex);
  return state().contexts.emplace_back(new CUctx_st(state().gpus.at(device).primary));
}

CUstream new_stream(int device, CUcontext context) {
  cuInit(0);
  const Lock lock(state().mutex);
  return *state()
              .streams.insert(new CUstream_st{context != nullptr ? context : &state().gpus.at(device).primary})
              .first;
}

void begin_capture(CUstream stream) {
  stream->captured.clear();
  stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

bool end_capture(CUstream stream) {
  const bool valid = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  const Lock lock(state().mutex);
  for (CUstream each : state().streams) {
    if (each != stream && each->origin != stream) continue;
    each->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    each->origin = nullptr;
  }
  return valid;
}

}  // namespace fake_driver

using namespace fake_driver;

FAKE_EXPORT cuInit(unsigned) {
  const Lock lock(state().mutex);
  if (!state().initialised) {
    state().initialised = true;
    state().tracing = std::getenv("FAKE_CUDA_TRACE") != nullptr;
    state().version = std::stoi(variable_or("FAKE_CUDA_VERSION", "13000"));
    std::istringstream list(variable_or("FAKE_CUDA_GPUS", "90"));
    for (std::string sm; std::getline(list, sm, ',');) {
      for (Gpu gpu : kModels) {
        gpu.primary.device = static_cast<int>(state().gpus.size());
        if (sm == std::to_string(gpu.sm)) state().gpus.push_back(gpu);
      }
    }
  }
  return state().gpus.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

FAKE_EXPORT cuDriverGetVersion(int* version) {
  *version = state().version;
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuGetErrorName(CUresult result, const char** name) {
  *name = error_name(result);
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

FAKE_EXPORT cuGetErrorString(CUresult, const char** text) {
  *text = "from the fake driver";
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuDeviceGetCount(int* count) {
  *count = static_cast<int>(state().gpus.size());
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return is_gpu(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

FAKE_EXPORT cuDeviceGetName(char* name, int length, CUdevice device) {
  if (!is_gpu(device)) return CUDA_ERROR_INVALID_DEVICE;
  std::snprintf(name, length, "%s", state().gpus[device].name);
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (!is_gpu(device)) return CUDA_ERROR_INVALID_DEVICE;
  const Gpu& gpu = state().gpus[device];
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = gpu.sm / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = gpu.sm % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = gpu.sm_count; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = gpu.shared_memory; break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = 1 << 20; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (!is_gpu(device)) return CUDA_ERROR_INVALID_DEVICE;
  *context = &state().gpus[device].primary;
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuCtxGetCurrent(CUcontext* context) {
  *context = current_context();
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuCtxGetDevice(CUdevice* device) {
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *device = current_context()->device;
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuCtxPushCurrent_v2(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  context_stack.at(context_depth++) = context;
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuCtxPopCurrent_v2(CUcontext* context) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) *context = current_context();
  --context_depth;
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuCtxSetCurrent(CUcontext context) {
  if (context_depth > 0) --context_depth;
  return context == nullptr ? CUDA_SUCCESS : cuCtxPushCurrent_v2(context);
}

FAKE_EXPORT cuCtxSynchronize() { return forbid_during_capture(); }

FAKE_EXPORT cuStreamCreate(CUstream* stream, unsigned) {
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *stream = new_stream(0, current_context());
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuStreamDestroy_v2(CUstream stream) {
  const Lock lock(state().mutex);
  if (state().streams.erase(stream) == 0) return CUDA_ERROR_INVALID_HANDLE;
  delete stream;
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuStreamGetCtx(CUstream stream, CUcontext* context) {
  const Lock lock(state().mutex);
  if (!is_default(stream) && !state().streams.contains(stream)) return CUDA_ERROR_INVALID_HANDLE;
  *context = is_default(stream) ? current_context() : stream->context;
  return *context != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

FAKE_EXPORT cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = is_default(stream) ? CU_STREAM_CAPTURE_STATUS_NONE : stream->capture;
  return CUDA_SUCCESS;
}

FAKE_EXPORT cuStreamSynchronize(CUstream stream) {
  return is_capturing(stream) ? forbid_during_capture() : CUDA_SUCCESS;
}
