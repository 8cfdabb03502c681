// Uses tensors before Python starts, on a thread that waits for the GIL during finalization, and after finalization.
#include <ctensor/ctensor.hpp>

#include <iostream>
#include <thread>

static ctensor::Tensor static_tensor;
static float values[] = {1, 2, 3};
static int deletion_count = 0;

static void call_from_blob() {
    try {
        ctensor::from_blob(values, 3, [](void*) { ++deletion_count; });
    } catch (const std::exception& error) {
        std::cout << error.what() << ", deleted " << deletion_count << '\n';
    }
}

int main() {
    call_from_blob();
    Py_Initialize();
    Py_BEGIN_ALLOW_THREADS
    std::thread([] { static_tensor = ctensor::from_blob(values, 3); }).join();
    std::cout << "sum " << static_tensor.call("sum").item<int>() << '\n';
    Py_END_ALLOW_THREADS
    PyRun_SimpleString("import sys; sys.setswitchinterval(100)");
    std::thread([captured_tensor = static_tensor] {}).detach();
    while (PyInterpreterState_ThreadHead(PyInterpreterState_Get()) == PyThreadState_Get()) std::this_thread::yield();
    ctensor::Tensor local = static_tensor;
    if (Py_FinalizeEx()) return 1;
    ctensor::Tensor copy = local;
    call_from_blob();
    try {
        copy.numel();
    } catch (const std::exception&) {
        return 0;
    }
    return 2;
}
