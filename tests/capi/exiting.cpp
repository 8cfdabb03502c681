// Finalizes Python while unjoined threads are computing, copying and holding the GIL.
#include <ctensor/ctensor.hpp>

#include <atomic>
#include <iostream>
#include <thread>

static std::atomic<int> started_count, rejected_count;

static void run_worker(ctensor::Tensor large, bool holds_gil) {
    try {
        std::optional<ctensor::Gil> gil;
        if (holds_gil) gil.emplace();
        for (++started_count;;) ctensor::Tensor(large).call("sin");  // which releases the GIL during the kernel
    } catch (const std::runtime_error&) {
        ++rejected_count;
    }
}

static PyObject* at_exit(PyObject*, PyObject*) {
    Py_BEGIN_ALLOW_THREADS
    std::thread([] { std::cout << "at exit " << ctensor::arange(4).call("sum").item<int>() << '\n'; }).join();
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

// A forked child has none of the threads, so it must not wait for them.
static const char* const FORK = R"(
import atexit, os, warnings
warnings.simplefilter("ignore")
if (child := os.fork()) == 0:
    atexit.unregister(at_exit)
    raise SystemExit
print("child", os.waitpid(child, 0)[1], flush=True)
)";

int main() {
    static PyMethodDef handler[] = {{"at_exit", at_exit, METH_NOARGS, nullptr}, {}};
    Py_Initialize();
    PyModule_AddFunctions(PyImport_AddModule("__main__"), handler);
    PyRun_SimpleString("import atexit; atexit.register(at_exit)");  // before ctensor's, so it runs later
    PyEval_SaveThread();
    std::vector<std::thread> threads;
    for (int i = 0; i < 6; ++i) threads.emplace_back(run_worker, ctensor::ones(1 << 20), i % 2);
    while (started_count < 6) std::this_thread::yield();
    {
        ctensor::Gil gil;  // the exit must not wait for its own thread
        if (PyRun_SimpleString(FORK) || Py_FinalizeEx()) return 1;
    }
    for (auto& thread : threads) thread.join();
    std::cout << "rejected " << rejected_count << '\n';
}
