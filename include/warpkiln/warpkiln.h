/* Warpkiln's C interface. It mirrors the C++ one, and these rules hold throughout:
 *
 * - A function that can fail returns a status; warpkiln_last_error() then says why. A failure leaves a null handle.
 * - Any thread may use any handle. Handles may be destroyed in any order, and destroying null does nothing.
 *   While one thread adds to a network or a state dict, no other may use that one.
 * - Nothing passed in is read after the call returns, except device memory, bundle images and the log's context.
 *   The last two must outlive the runtime and its templates, specialisations and ops. A background compile may
 *   outlast those, but uses neither.
 * - An array is a pointer and a count; the pointer may be null when the count is zero.
 * - A struct that begins with `struct_size` may grow at its end. Zero all of it, then set that field to its sizeof.
 *   Zero in any other field means the default. Every other struct, and every constant, is fixed for good.
 */
#ifndef WARPKILN_WARPKILN_H
#define WARPKILN_WARPKILN_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#include "warpkiln/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Errors */

/** Later versions may add values; anything but WARPKILN_OK is a failure. */
typedef int32_t warpkiln_status;
enum {
  WARPKILN_OK = 0,
  WARPKILN_ERROR_INVALID_ARGUMENT = 1, /**< A bad parameter, manifest, file or launch argument. */
  WARPKILN_ERROR_COMPILE_FAILED = 2,   /**< NVRTC rejected the source; the message holds its diagnostics. */
  WARPKILN_ERROR_UNAVAILABLE = 3,      /**< No usable driver, GPU or compiler. */
  WARPKILN_ERROR_MISSING_KERNEL = 4,   /**< No tier has the kernel, and compiling is off or impossible. */
  WARPKILN_ERROR_DRIVER = 5,           /**< A CUDA driver call failed. */
  WARPKILN_ERROR_IO = 6,               /**< A file could not be read or written. */
  WARPKILN_ERROR_OUT_OF_MEMORY = 100,  /**< Of the host. */
  WARPKILN_ERROR_INTERNAL = 101        /**< A bug in Warpkiln. */
};

/** The cause and remedy of this thread's last failure, or "". Valid until the thread's next failure. */
WARPKILN_API const char* warpkiln_last_error(void);
/** The library's version, as `major.minor.patch`. */
WARPKILN_API const char* warpkiln_version(void);

/* Values */

/** The same type as `cudaStream_t` and `CUstream`. Null is the default stream. */
typedef struct CUstream_st* warpkiln_stream;

/** DLPack's type code kDLBool, which headers before 0.8 lack. It has 8 bits. */
enum { WARPKILN_DL_BOOL = 6 };

/** A compile-time parameter or a define, spelt as on the command line: {"T", "bf16"}, {"WIDTH", "128"}. */
typedef struct warpkiln_param {
  const char* name;
  const char* value;
} warpkiln_param;

/** A size that is known only at launch, such as a row count. */
typedef struct warpkiln_size {
  const char* name;
  int64_t value;
} warpkiln_size;

typedef struct warpkiln_named_tensor {
  const char* name;
  const DLTensor* tensor;
} warpkiln_named_tensor;

/** One launch argument: where its value lies in host memory, and enough of its type to check it. */
typedef struct warpkiln_arg {
  uint32_t kind;
  uint32_t size;
  const void* value;
} warpkiln_arg;
enum {
  WARPKILN_ARG_TENSOR = 1,  /**< A DLTensor. The kernel receives the address of its first element. */
  WARPKILN_ARG_POINTER = 2, /**< A device pointer or a CUdeviceptr. */
  WARPKILN_ARG_INT = 3,     /**< Signed, of 1, 2, 4 or 8 bytes. */
  WARPKILN_ARG_UINT = 4,    /**< Unsigned, likewise. */
  WARPKILN_ARG_FLOAT = 5,   /**< A float or a double. */
  WARPKILN_ARG_BYTES = 6    /**< Anything else, such as a struct. For plain source alone. */
};
/** Initialises a warpkiln_arg from a variable: WARPKILN_ARG(FLOAT, factor). */
#define WARPKILN_ARG(kind, variable) \
  { WARPKILN_ARG_##kind, sizeof(variable), &(variable) }

/* The runtime */

enum { WARPKILN_COMPILE_ON = 1, WARPKILN_COMPILE_BACKGROUND = 2, WARPKILN_COMPILE_OFF = 3 };
enum { WARPKILN_TUNE_OFF = 1, WARPKILN_TUNE_ON_DEMAND = 2 };
enum { WARPKILN_REPRODUCIBLE_OFF = 1, WARPKILN_REPRODUCIBLE_ON = 2 };
enum { WARPKILN_LINE_INFO_OFF = 1, WARPKILN_LINE_INFO_ON = 2 };
enum {
  WARPKILN_LOG_DEBUG = 1,
  WARPKILN_LOG_INFO = 2,
  WARPKILN_LOG_WARN = 3,
  WARPKILN_LOG_ERROR = 4,
  WARPKILN_LOG_OFF = 5
};

/** Called from any thread, one message at a time. It must not call Warpkiln. */
typedef void (*warpkiln_log_callback)(void* context, int32_t level, const char* message);

/** The bytes of a bundle file, in host memory. */
typedef struct warpkiln_bundle_image {
  const void* data;
  size_t bytes;
} warpkiln_bundle_image;

/** A field that is not zero wins over its environment variable. */
typedef struct warpkiln_options {
  size_t struct_size;
  const char* cache_dir;      /**< WARPKILN_CACHE_DIR. "" turns the disk cache off. */
  uint64_t cache_max_size;    /**< WARPKILN_CACHE_MAX_SIZE, in bytes. */
  const char* const* bundles; /**< WARPKILN_BUNDLES. */
  size_t bundle_count;
  const warpkiln_bundle_image* bundle_images;
  size_t bundle_image_count;
  const char* const* trusted_keys; /**< WARPKILN_TRUSTED_KEYS. */
  size_t trusted_key_count;
  const char* record;        /**< WARPKILN_RECORD. "" turns recording off. */
  const char* nvrtc;         /**< WARPKILN_NVRTC. */
  int32_t compile;           /**< WARPKILN_COMPILE. */
  int32_t tune;              /**< WARPKILN_TUNE. */
  int32_t reproducible;      /**< WARPKILN_REPRODUCIBLE. */
  int32_t log_level;         /**< WARPKILN_LOG. */
  warpkiln_log_callback log; /**< Replaces standard error. */
  void* log_context;
  uint32_t compile_threads;
  uint32_t compile_wait_ms;    /**< How long to wait for another process that is compiling the same kernel. */
  const char* remote;          /**< WARPKILN_REMOTE. "" turns it off. */
  uint64_t compile_timeout_ms; /**< WARPKILN_COMPILE_TIMEOUT. */
  int64_t line_info;           /**< WARPKILN_LINE_INFO. */
} warpkiln_options;

/** Where requested kernels came from. A launch that finds its kernel already loaded counts nothing. */
typedef struct warpkiln_counters {
  size_t struct_size;
  uint64_t memory_hits;
  uint64_t bundle_hits;
  uint64_t cache_hits;
  uint64_t misses;
  uint64_t compiles;
  uint64_t compile_failures;
  double compile_seconds;
  uint64_t remote_hits;
} warpkiln_counters;

/** Owns the caches and the compile threads. */
typedef struct warpkiln_runtime warpkiln_runtime;

/** `options` may be null. */
WARPKILN_API warpkiln_status warpkiln_runtime_create(const warpkiln_options* options, warpkiln_runtime** runtime);
/** Loads every kernel that a record, workload or network file names, for the current GPU. */
WARPKILN_API warpkiln_status warpkiln_runtime_preload(const warpkiln_runtime* runtime, const char* file);
/** Set `struct_size` first. Counters that this library does not know are set to zero. */
WARPKILN_API warpkiln_status warpkiln_runtime_counters(const warpkiln_runtime* runtime, warpkiln_counters* counters);
WARPKILN_API void warpkiln_runtime_destroy(warpkiln_runtime* runtime);

/* Templates */

/** A manifest and its source, as they were when loaded. */
typedef struct warpkiln_template warpkiln_template;
/** A template with its compile-time parameters fixed. Each launch picks the tuned kernel for its sizes. */
typedef struct warpkiln_specialisation warpkiln_specialisation;

/** Reads a folder that holds `kernel.json`. */
WARPKILN_API warpkiln_status warpkiln_template_create(const warpkiln_runtime* runtime, const char* folder,
                                                      warpkiln_template** kernel_template);
/** Takes it from the runtime's bundles by its manifest's name, with no source and no manifest at hand. */
WARPKILN_API warpkiln_status warpkiln_template_from_bundle(const warpkiln_runtime* runtime, const char* name,
                                                           warpkiln_template** kernel_template);
WARPKILN_API void warpkiln_template_destroy(warpkiln_template* kernel_template);

/** Sets static parameters; naming a tunable pins it. Compiles nothing yet. */
WARPKILN_API warpkiln_status warpkiln_specialisation_create(const warpkiln_template* kernel_template,
                                                            const warpkiln_param* params, size_t param_count,
                                                            warpkiln_specialisation** specialisation);
/** Loads the kernel for these sizes on the current GPU now, so that no launch waits for it. */
WARPKILN_API warpkiln_status warpkiln_specialisation_preload(const warpkiln_specialisation* specialisation,
                                                             const warpkiln_size* sizes, size_t size_count);
/** `args` are the manifest's arguments in order, less those that it computes. */
WARPKILN_API warpkiln_status warpkiln_specialisation_launch(const warpkiln_specialisation* specialisation,
                                                            warpkiln_stream stream, const warpkiln_size* sizes,
                                                            size_t size_count, const warpkiln_arg* args,
                                                            size_t arg_count);
WARPKILN_API void warpkiln_specialisation_destroy(warpkiln_specialisation* specialisation);

/* Plain source */

/** Give `text`, or `file`, or both (then `file` only names and places the text). */
typedef struct warpkiln_source {
  size_t struct_size;
  const char* text;
  const char* file;
  const char* entry; /**< A `__global__` function, as C++ would name it: `axpy`, `ns::reduce<float, 4>`. */
  const warpkiln_param* defines;
  size_t define_count;
  const char* const* include_dirs;
  size_t include_dir_count;
  const char* const* options; /**< For NVRTC, such as `--use_fast_math`. */
  size_t option_count;
  uint64_t flags;
  const warpkiln_param* headers; /**< From memory: each `value` is the text of the header that `name` includes. */
  size_t header_count;
  const char* const* names; /**< The instances of kernel and variable templates that a module is to have. */
  size_t name_count;
  /** Sources to link with; or compiled code, as a `file` that ends in .a, .o, .cubin, .fatbin, .ltoir or .ptx. */
  const struct warpkiln_source* const* link;
  size_t link_count;
  const char* name; /**< What a bundle calls it. The default is the entry, else the stem of the file. */
} warpkiln_source;
enum {
  WARPKILN_SOURCE_ARCH_SPECIFIC = 1,  /**< Compile for `sm_90a` rather than `sm_90`, and likewise later. */
  WARPKILN_SOURCE_FAMILY_SPECIFIC = 2 /**< From sm_100 on, compile for the family, as `sm_100f`. */
};

struct CUkern_st;
struct CUlaunchAttribute_st;
struct CUlib_st;

typedef struct warpkiln_launch_config {
  size_t struct_size;
  int64_t grid[3];       /**< In blocks. Give all three axes: a grid with no blocks launches nothing. */
  int64_t block[3];      /**< In threads. Give all three axes. */
  int64_t shared_memory; /**< Dynamic bytes, up to the GPU's limit; no opt-in is needed. */
  int64_t cluster[3];    /**< In blocks. Zero counts as 1; above 1 needs sm_90 or later. */
  uint32_t flags;
  int32_t priority;                              /**< Lower runs sooner. Zero keeps the stream's. */
  const struct CUlaunchAttribute_st* attributes; /**< Any other `CUlaunchAttribute`s, for the driver. */
  size_t attribute_count;
} warpkiln_launch_config;
enum {
  WARPKILN_LAUNCH_COOPERATIVE = 1, /**< All blocks are resident at once, so they may call `grid.sync()`. */
  WARPKILN_LAUNCH_STARTS_EARLY = 2 /**< Programmatic dependent launch: the kernel itself waits for the one ahead. */
};

/** Loaded machine code. It stays loaded after the handle is destroyed, since a CUDA graph may hold it. */
typedef struct warpkiln_kernel warpkiln_kernel;

/** The kernel for plain source on the current GPU: from a cache if it is there, else compiled. */
WARPKILN_API warpkiln_status warpkiln_kernel_create(const warpkiln_runtime* runtime, const warpkiln_source* source,
                                                    warpkiln_kernel** kernel);
/** Checks the count and sizes of `args` against the compiled signature, then enqueues the kernel. */
WARPKILN_API warpkiln_status warpkiln_kernel_launch(const warpkiln_kernel* kernel, warpkiln_stream stream,
                                                    const warpkiln_launch_config* config, const warpkiln_arg* args,
                                                    size_t arg_count);
/** For the block, shared memory and cluster of `config`. Either result may be null. */
WARPKILN_API warpkiln_status warpkiln_kernel_occupancy(const warpkiln_kernel* kernel, warpkiln_stream stream,
                                                       const warpkiln_launch_config* config, int64_t* blocks_per_sm,
                                                       int64_t* resident_blocks);
/** The threads in a block that give the highest occupancy. */
WARPKILN_API warpkiln_status warpkiln_kernel_best_block_size(const warpkiln_kernel* kernel, warpkiln_stream stream,
                                                             int64_t shared_memory, int64_t* threads);
/** Its `CUkernel`. */
WARPKILN_API struct CUkern_st* warpkiln_kernel_handle(const warpkiln_kernel* kernel);
WARPKILN_API void warpkiln_kernel_destroy(warpkiln_kernel* kernel);

/** All the kernels and variables of one compile. It too stays loaded after the handle is destroyed. */
typedef struct warpkiln_module warpkiln_module;

/** As `warpkiln_kernel_create`, but the source needs no entry. */
WARPKILN_API warpkiln_status warpkiln_module_create(const warpkiln_runtime* runtime, const warpkiln_source* source,
                                                    warpkiln_module** module);
/** Takes it from the runtime's bundles by its source's name, with no source at hand. */
WARPKILN_API warpkiln_status warpkiln_module_from_bundle(const warpkiln_runtime* runtime, const char* name,
                                                         warpkiln_module** module);
WARPKILN_API warpkiln_status warpkiln_module_kernel(const warpkiln_module* module, const char* name,
                                                    warpkiln_kernel** kernel);
/** The device memory of a variable, as kernels on `stream` see it. `bytes` may be null. */
WARPKILN_API warpkiln_status warpkiln_module_variable(const warpkiln_module* module, warpkiln_stream stream,
                                                      const char* name, void** address, size_t* bytes);
/** Its `CUlibrary`. Do not unload it. */
WARPKILN_API struct CUlib_st* warpkiln_module_handle(const warpkiln_module* module);
WARPKILN_API void warpkiln_module_destroy(warpkiln_module* module);

/* Ops */

/** An op of the kernel library with its attributes fixed. */
typedef struct warpkiln_op warpkiln_op;
/** An op bound to its tensors and to one plan, with its kernels loaded. It can run any number of times. */
typedef struct warpkiln_call warpkiln_call;

/** `warpkiln list` shows the names, attributes and tensors. */
WARPKILN_API warpkiln_status warpkiln_op_create(const warpkiln_runtime* runtime, const char* name,
                                                const warpkiln_param* attributes, size_t attribute_count,
                                                warpkiln_op** op);
WARPKILN_API void warpkiln_op_destroy(warpkiln_op* op);

/** Reads sizes, dtypes and flags from the tensors, and plans for the GPU of `stream`, where it will first run. */
WARPKILN_API warpkiln_status warpkiln_call_create(const warpkiln_op* op, warpkiln_stream stream,
                                                  const warpkiln_named_tensor* tensors, size_t tensor_count,
                                                  warpkiln_call** call);
/** The scratch device memory that a run needs, aligned to 256 bytes. Often zero, and zero for a null call. */
WARPKILN_API size_t warpkiln_call_workspace_bytes(const warpkiln_call* call);
WARPKILN_API warpkiln_status warpkiln_call_run(const warpkiln_call* call, warpkiln_stream stream, void* workspace,
                                               size_t workspace_bytes);
/** Optional: pack the weights once, and pass them to `run_prepared` of any call with the same weights. */
WARPKILN_API size_t warpkiln_call_prepared_bytes(const warpkiln_call* call);
WARPKILN_API warpkiln_status warpkiln_call_prepare(const warpkiln_call* call, warpkiln_stream stream, void* prepared,
                                                   size_t prepared_bytes);
WARPKILN_API warpkiln_status warpkiln_call_run_prepared(const warpkiln_call* call, warpkiln_stream stream,
                                                        void* prepared, size_t prepared_bytes, void* workspace,
                                                        size_t workspace_bytes);
WARPKILN_API void warpkiln_call_destroy(warpkiln_call* call);

/** The length of a tensor's rows, where the attributes decide it: how many weights a tensor product has, say. */
WARPKILN_API warpkiln_status warpkiln_op_width(const warpkiln_op* op, const char* tensor, int64_t* width);
/** For the equivariant ops: runs on tensors in host memory, on the CPU's threads. It needs no GPU and no compiler. */
WARPKILN_API warpkiln_status warpkiln_op_run_on_cpu(const warpkiln_op* op, const warpkiln_named_tensor* tensors,
                                                    size_t tensor_count);

/* Networks */

/** A whole model, less the values of its weights. It is plain data, which warpkiln_model_create checks. */
typedef struct warpkiln_network warpkiln_network;
/** Tensors by name, as a checkpoint holds them. */
typedef struct warpkiln_state_dict warpkiln_state_dict;
/** A network with its weights on one GPU. */
typedef struct warpkiln_model warpkiln_model;
/** A model bound to its inputs and outputs, with its kernels loaded. It can run any number of times. */
typedef struct warpkiln_model_call warpkiln_model_call;

WARPKILN_API warpkiln_status warpkiln_network_create(warpkiln_network** network);
WARPKILN_API warpkiln_status warpkiln_network_load(const char* file, warpkiln_network** network);
/** One of the library's models, such as "boltz2_sampler". */
WARPKILN_API warpkiln_status warpkiln_network_builtin(const char* name, const warpkiln_param* params,
                                                      size_t param_count, warpkiln_network** network);
/** Takes it from the runtime's bundles by the stem of its file's name, with its templates. */
WARPKILN_API warpkiln_status warpkiln_network_from_bundle(const warpkiln_runtime* runtime, const char* name,
                                                          warpkiln_network** network);
WARPKILN_API warpkiln_status warpkiln_network_save(const warpkiln_network* network, const char* file);
/** A size that may differ from call to call. Building loads the kernels for `example`, and tuning uses it. */
WARPKILN_API warpkiln_status warpkiln_network_add_size(warpkiln_network* network, const char* name, int64_t example);
/** `dtype` is a name such as "bf16". Each size is a number, or an expression of the network's sizes such as "2 * L". */
WARPKILN_API warpkiln_status warpkiln_network_add_input(warpkiln_network* network, const char* name, const char* dtype,
                                                        const char* const* shape, size_t rank);
WARPKILN_API warpkiln_status warpkiln_network_add_weight(warpkiln_network* network, const char* name, const char* dtype,
                                                         const int64_t* shape, size_t rank);
/** Lets nodes name the template in `folder`. */
WARPKILN_API warpkiln_status warpkiln_network_use_template(warpkiln_network* network, const char* folder);
/** Each of `tensors` gives the op's name for a tensor, and then the network's: {"x", "z"}. */
WARPKILN_API warpkiln_status warpkiln_network_add_node(warpkiln_network* network, const char* name, const char* op,
                                                       const warpkiln_param* tensors, size_t tensor_count,
                                                       const warpkiln_param* attributes, size_t attribute_count);
/** An output that has an input's name replaces that input in its memory. */
WARPKILN_API warpkiln_status warpkiln_network_add_output(warpkiln_network* network, const char* name,
                                                         const char* tensor);
WARPKILN_API void warpkiln_network_destroy(warpkiln_network* network);

WARPKILN_API warpkiln_status warpkiln_state_dict_create(warpkiln_state_dict** weights);
/** Opens a safetensors file. */
WARPKILN_API warpkiln_status warpkiln_state_dict_load(const char* file, warpkiln_state_dict** weights);
/** Lends contiguous memory of the host or the GPU, which must stay as it is until the model is created. */
WARPKILN_API warpkiln_status warpkiln_state_dict_add(warpkiln_state_dict* weights, const char* name,
                                                     const DLTensor* tensor);
WARPKILN_API void warpkiln_state_dict_destroy(warpkiln_state_dict* weights);

/** Each turns one pass of building off. */
enum {
  WARPKILN_BUILD_NO_FUSE = 1,
  WARPKILN_BUILD_NO_HOIST = 2,
  WARPKILN_BUILD_NO_REUSE_MEMORY = 4,
  WARPKILN_BUILD_NO_BRANCHES = 8,
  WARPKILN_BUILD_NO_OVERLAP = 16
};
enum { WARPKILN_MAX_RANK = 8 };

/** Plans the network, loads its kernels, and copies its weights to the GPU of `stream`. `weights` may be null. */
WARPKILN_API warpkiln_status warpkiln_model_create(const warpkiln_runtime* runtime, warpkiln_stream stream,
                                                   const warpkiln_network* network, const warpkiln_state_dict* weights,
                                                   uint64_t flags, warpkiln_model** model);
/** The GPU memory that the model owns; zero for a null model. */
WARPKILN_API size_t warpkiln_model_weight_bytes(const warpkiln_model* model);
/** Sets the dtype, ndim and shape that an input or output has at these sizes. `shape` needs room for WARPKILN_MAX_RANK.
 */
WARPKILN_API warpkiln_status warpkiln_model_tensor(const warpkiln_model* model, const char* name,
                                                   const warpkiln_size* sizes, size_t size_count, DLTensor* tensor);
WARPKILN_API void warpkiln_model_destroy(warpkiln_model* model);

/** `tensors` are all the inputs and outputs, contiguous. Their shapes give the network's sizes, and `sizes` any others.
 */
WARPKILN_API warpkiln_status warpkiln_model_call_create(const warpkiln_model* model, warpkiln_stream stream,
                                                        const warpkiln_named_tensor* tensors, size_t tensor_count,
                                                        const warpkiln_size* sizes, size_t size_count,
                                                        warpkiln_model_call** call);
/** The device memory that a run needs, aligned to 256 bytes; zero for a null call. */
WARPKILN_API size_t warpkiln_model_call_workspace_bytes(const warpkiln_model_call* call);
WARPKILN_API warpkiln_status warpkiln_model_call_run(const warpkiln_model_call* call, warpkiln_stream stream,
                                                     void* workspace, size_t workspace_bytes);
/** As a run, with one launch of a CUDA graph, which it captures when it first sees a workspace. */
WARPKILN_API warpkiln_status warpkiln_model_call_replay(const warpkiln_model_call* call, warpkiln_stream stream,
                                                        void* workspace, size_t workspace_bytes);
WARPKILN_API void warpkiln_model_call_destroy(warpkiln_model_call* call);

#ifdef __cplusplus
}
#endif

#endif
