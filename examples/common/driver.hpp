// The CUDA driver, as any host has it already: error checks, a context, and owned handles. Nothing here is Warpkiln's.
#pragma once

#include <cuda.h>

#include <memory>
#include <stdexcept>
#include <string>

// Newer headers rename it to a symbol that drivers before CUDA 12.8 lack.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

inline void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* meaning = nullptr;
  cuGetErrorString(result, &meaning);
  throw std::runtime_error(std::string("CUDA: ") + (meaning != nullptr ? meaning : "unknown error"));
}

/// It takes turns with the null stream, on which arrays are filled and read.
inline CUstream new_stream() {
  CUstream stream = nullptr;
  check(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  return stream;
}

/// Makes the first GPU current, and returns a stream on it.
inline CUstream open_gpu() {
  CUdevice device = 0;
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));
  return new_stream();
}

template <class Object>
using Owned = std::unique_ptr<Object, CUresult (*)(Object*)>;

class Event {
 public:
  Event() {
    CUevent event = nullptr;
    check(cuEventCreate(&event, CU_EVENT_DEFAULT));
    event_.reset(event);
  }

  void record(CUstream stream) const { check(cuEventRecord(event_.get(), stream)); }
  void hold_back(CUstream stream) const { check(cuStreamWaitEvent(stream, event_.get(), 0)); }

  /// Waits for this event.
  double milliseconds_since(const Event& earlier) const {
    float milliseconds = 0;
    check(cuEventSynchronize(event_.get()));
    check(cuEventElapsedTime(&milliseconds, earlier.event_.get(), event_.get()));
    return milliseconds;
  }

 private:
  Owned<CUevent_st> event_{nullptr, cuEventDestroy};
};

class Graph {
 public:
  /// Captures what `enqueue()` puts on `stream`.
  template <class Enqueue>
  Graph(CUstream stream, const Enqueue& enqueue) {
    CUgraph captured = nullptr;
    check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    enqueue();
    check(cuStreamEndCapture(stream, &captured));
    const Owned<CUgraph_st> graph(captured, cuGraphDestroy);
    CUgraphExec executable = nullptr;
    check(cuGraphInstantiateWithFlags(&executable, captured, 0));
    executable_.reset(executable);
  }

  void launch(CUstream stream) const { check(cuGraphLaunch(executable_.get(), stream)); }

 private:
  Owned<CUgraphExec_st> executable_{nullptr, cuGraphExecDestroy};
};
