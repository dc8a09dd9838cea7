#include "bindings/python/interpreter.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <utility>
#include <vector>

#include "base/process.hpp"

namespace warpkiln::python {
namespace {

struct LogMessage {
  nb::handle callback;
  LogLevel level;
  std::string text;
};

struct LogQueue {
  Mutex mutex;
  std::vector<LogMessage> messages;
  std::atomic<bool> has_messages{false};
};

LogQueue& log_queue() {
  static auto* const queue = new LogQueue;  // Never destroyed: compile threads may log during exit.
  return *queue;
}

void raise_in_python(const Error& error) {
  constexpr std::array kCodes{"invalid_argument", "compile_failed", "unavailable", "missing_kernel", "driver", "io"};
  const nb::object exception =
      nb::module_::import_("warpkiln._errors")
          .attr("error_for")(kCodes.at(static_cast<std::size_t>(error.code()) - 1), text_object(error.what()));
  if (const auto* failed = dynamic_cast<const CompileError*>(&error)) {
    nb::list options;
    for (const std::string& option : failed->options()) options.append(text_object(option));
    exception.attr("log") = text_object(failed->log());
    exception.attr("source") = text_object(failed->source());
    exception.attr("options") = nb::tuple(options);
  }
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

}  // namespace

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // A finalising interpreter ends daemon threads by unwinding them, which would abort here. Wait for the exit.
    while (true) ::pause();
  }
  if (log_queue().has_messages.load(std::memory_order_relaxed)) deliver_log();
}

LogCallback queued_log(nb::handle callback) {
  // Never released, since an engine may end on a thread that has no GIL.
  return [kept = callback.inc_ref()](LogLevel level, std::string_view text) {
    LogQueue& queue = log_queue();
    const Lock lock(queue.mutex);
    queue.messages.push_back({kept, level, std::string(text)});
    queue.has_messages = true;
  };
}

void deliver_log() noexcept {
  std::vector<LogMessage> messages;
  {
    LogQueue& queue = log_queue();
    const Lock lock(queue.mutex);
    messages.swap(queue.messages);
    queue.has_messages = false;
  }
  for (const LogMessage& message : messages) {
    try {
      // The levels of Python's `logging`.
      message.callback(10 * (1 + static_cast<int>(message.level)), text_object(message.text));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(message.callback);
    }
  }
}

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_in_python(error);
    }
  });
}

nb::object text_object(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

std::string_view text_view(nb::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<std::size_t>(size)};
}

std::string class_of(nb::handle object) { return nb::str(object.type().attr("__name__")).c_str(); }

Value value_from(nb::handle object) {
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  // NumPy and CuPy name dtypes by classes, such as numpy.float16.
  if (PyType_Check(object.ptr())) return text_view(nb::getattr(object, "__name__"));
  return text_view(nb::str(object));
}

Params params_from(const nb::dict& values) {
  Params params;
  for (const auto [name, value] : values) params.emplace(text_view(name), value_from(value));
  return params;
}

}  // namespace warpkiln::python
