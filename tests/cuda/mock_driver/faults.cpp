// Reports the cause of a fault before the process terminates.
#include <signal.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "driver.h"

static struct sigaction previous_actions[NSIG];

static void print_message(const char *message) {
    if (running_work)
        dprintf(2, "mock driver: %s: %s\n", running_work->name.c_str(), message);
    else
        dprintf(2, "mock driver: %s\n", message);
}

void abort_with_message(const char *format, ...) {
    char message[256];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    print_message(message);
    abort();
}

CUresult report_error(CUresult error, const char *reason) {
    print_message(reason);
    return error;
}

static const char *describe_fault(int signal_number, void *address) {
    if (!running_work)
        return signal_number == SIGSEGV && is_device_address(address) ? "host access to device memory" : nullptr;
    if (signal_number == SIGFPE) return "integer division by zero, or its overflow";
    if (signal_number != SIGSEGV) return "misaligned access";
    if (!is_device_address(address)) return "access to an address that is not device memory";
    Allocation *allocation = find_allocation(uintptr_t(address));
    if (!allocation) return "access outside any allocation: an overrun, or a use after free";
    if (address == allocation->begin + allocation->size) return "overrun past the end of an allocation";
    const char *reason = find_access_violation(*allocation, *running_work);
    return reason ? reason : "access to an allocation that no argument points into";
}

static void handle_signal(int signal_number, siginfo_t *info, void *) {
    if (const char *reason = describe_fault(signal_number, info->si_addr)) print_message(reason);
    // The earlier handler is often Python's faulthandler, which adds the traceback.
    sigaction(signal_number, &previous_actions[signal_number], nullptr);
    raise(signal_number);
}

void install_signal_handlers() {
    struct sigaction action = {};
    action.sa_sigaction = handle_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int signal_number : {SIGSEGV, SIGILL, SIGTRAP, SIGFPE})
        sigaction(signal_number, &action, &previous_actions[signal_number]);
}
