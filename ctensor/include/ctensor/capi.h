/* The C functions behind ctensor.hpp and capi.pxd. They need the GIL, and report failure as Python's own do.
 *
 * Compiled extensions depend on every number and layout here. A new version may only add constants, and
 * functions at the end of the table. */
#ifndef CTENSOR_CAPI_H
#define CTENSOR_CAPI_H

#include <Python.h>
#include <stdint.h>

#define CTENSOR_API_VERSION 2
#define CTENSOR_CAPSULE "ctensor.include.table.capsule"
#define CTENSOR_MAX_DIMS 64

enum {
    CTENSOR_ANY_DTYPE = -1,
    CTENSOR_BOOL, CTENSOR_UINT8, CTENSOR_INT8, CTENSOR_UINT16, CTENSOR_INT16, CTENSOR_UINT32, CTENSOR_INT32,
    CTENSOR_UINT64, CTENSOR_INT64, CTENSOR_FLOAT16, CTENSOR_BFLOAT16, CTENSOR_FLOAT32, CTENSOR_FLOAT64,
    CTENSOR_COMPLEX64, CTENSOR_COMPLEX128, CTENSOR_FLOAT8_E4M3FN, CTENSOR_FLOAT8_E5M2
};

typedef struct {
    int ndim, dtype, itemsize;
    int gpu; /* the device index, or -1 for the CPU */
    int strided, contiguous, readonly;
    int64_t numel;
    int64_t shape[CTENSOR_MAX_DIMS];
    int64_t strides[CTENSOR_MAX_DIMS]; /* in elements; all 0 unless `strided` */
} ctensor_info;

typedef struct {
    int version;
    PyObject* module;
    PyObject* tensor_type;
    PyObject* (*dtype_object)(int dtype);
    int (*dtype_code)(PyObject* dtype);
    int (*describe)(PyObject* tensor, ctensor_info* info);
    int (*data)(PyObject* tensor, int dtype, int writable, void** address);
    PyObject* (*empty)(int ndim, const int64_t* shape, int dtype, PyObject* device);
    PyObject* (*from_blob)(const void* data, int ndim, const int64_t* shape, const int64_t* strides, int dtype,
                           PyObject* device, int readonly, PyObject* owner);
    /* Since version 2. These alone need no GIL. Python's exit waits for a thread between `enter` and `leave`.
     * Once `is_exiting`, `enter` returns 0 and needs no `leave`. */
    int (*enter)(void);
    void (*leave)(void);
    int (*is_exiting)(void);
} ctensor_table;

/* The table. Its first use imports ctensor. */
static inline const ctensor_table* ctensor_api(void) {
    static const ctensor_table* table = NULL;
    if (!table) {
        const ctensor_table* found;
        PyObject* module = PyImport_ImportModule("ctensor.include.table");
        if (!module) return NULL;
        Py_DECREF(module);
        found = (const ctensor_table*)PyCapsule_Import(CTENSOR_CAPSULE, 0);
        if (found && found->version < CTENSOR_API_VERSION) {
            PyErr_Format(PyExc_ImportError, "this code needs version %d of ctensor's C API, but the installed ctensor "
                         "has version %d; upgrade it", CTENSOR_API_VERSION, found->version);
            return NULL;
        }
        table = found;
    }
    return table;
}

static inline int ctensor_describe(PyObject* tensor, ctensor_info* info) {
    return ctensor_api() ? ctensor_api()->describe(tensor, info) : -1;
}

static inline const void* ctensor_const_data(PyObject* tensor, int dtype) {
    void* address;
    return ctensor_api() && ctensor_api()->data(tensor, dtype, 0, &address) == 0 ? address : NULL;
}

static inline void* ctensor_mutable_data(PyObject* tensor, int dtype) {
    void* address;
    return ctensor_api() && ctensor_api()->data(tensor, dtype, 1, &address) == 0 ? address : NULL;
}

static inline PyObject* ctensor_empty(int ndim, const int64_t* shape, int dtype, PyObject* device) {
    return ctensor_api() ? ctensor_api()->empty(ndim, shape, dtype, device) : NULL;
}

static inline PyObject* ctensor_from_blob(const void* data, int ndim, const int64_t* shape, const int64_t* strides,
                                          int dtype, PyObject* device, int readonly, PyObject* owner) {
    return ctensor_api() ? ctensor_api()->from_blob(data, ndim, shape, strides, dtype, device, readonly, owner) : NULL;
}

#endif
