// Preloaded by sanitize.py. GCC's UBSan passes its log_path to AddressSanitizer's copy of their common code, and so
// would itself continue writing to stderr, which pytest discards when a test passes.
#include <dlfcn.h>
#include <stdlib.h>

__attribute__((constructor)) static void redirect_reports_to_files() {
    void* set_path = dlsym(dlopen("libubsan.so.1", RTLD_NOW), "__sanitizer_set_report_path");
    reinterpret_cast<void (*)(const char*)>(set_path)(getenv("CTENSOR_UBSAN_LOG"));
}
