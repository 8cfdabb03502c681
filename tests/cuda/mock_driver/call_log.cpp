// A log of the driver calls, and of whether the caller held the GIL.
#include <dlfcn.h>

#include "driver.h"

static std::mutex &log_lock = *new std::mutex;
static std::string &call_log = *new std::string;

void log_call(const char *name) {
    static const auto holds_gil = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Check"));
    std::lock_guard<std::mutex> guard(log_lock);
    call_log += std::string(name) + (holds_gil() ? " 1\n" : " 0\n");
}

extern "C" {
size_t mock_get_operation_count() { return operation_count; }

void mock_start_call_log() {
    std::lock_guard<std::mutex> guard(log_lock);
    call_log.clear();
    is_logging = true;
}

const char *mock_stop_call_log() {
    std::lock_guard<std::mutex> guard(log_lock);
    is_logging = false;
    return call_log.c_str();
}
}
