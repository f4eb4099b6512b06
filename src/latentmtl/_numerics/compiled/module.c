/* The extension module. It checks every argument against the kernel's signature (see call.h), so a
 * kernel never reads outside an array, and then runs the kernel without the GIL. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "call.h"

#define MARKS ":~#>"

static int has_type(const Py_buffer *view, char mark) {
    const char *format = view->format;
    if (format[1] || (uintptr_t)view->buf % view->itemsize) return 0;
    for (int axis = 0; axis < view->ndim; axis++) {
        if (view->strides[axis] % view->itemsize) return 0;
    }
    if (mark == '#') return strchr("ilq", format[0]) && view->itemsize == sizeof(Index);
    return format[0] == 'd';
}

static int get_suitable(PyObject *object, char mark, Py_buffer *view) {
    if (PyObject_GetBuffer(object, view, mark == '>' ? PyBUF_RECORDS : PyBUF_RECORDS_RO)) {
        PyErr_Clear();
        return 0;
    }
    if (has_type(view, mark) && (mark == ':' || mark == '~' || PyBuffer_IsContiguous(view, 'C'))) {
        return 1;
    }
    PyBuffer_Release(view);
    return 0;
}

/* View an argument's memory. NumPy copies an input of another type or order. */
static int get_view(PyObject *object, char mark, Py_buffer *view) {
    if (get_suitable(object, mark, view)) return 1;
    PyObject *numpy = NULL, *array = NULL, *copy = NULL;
    int is_found = mark != '>' && (numpy = PyImport_ImportModule("numpy"))
                   && (array = PyObject_CallMethod(numpy, "asarray", "(O)", object))
                   && (copy = PyObject_CallMethod(
                           array, "astype", "sss", mark == '#' ? "intp" : "d", "C", "same_kind"
                       ))
                   && get_suitable(copy, mark, view);
    Py_XDECREF(numpy);
    Py_XDECREF(array);
    Py_XDECREF(copy);
    if (!is_found && !PyErr_Occurred()) {
        PyErr_SetString(
            PyExc_TypeError, "A kernel's output must be a writable float64 array in C order."
        );
    }
    return is_found;
}

/* Note an argument's steps, and the sizes of its axes. Returns 0 if its shape does not fit. */
static int bind(Call *call, int place, const Py_buffer *view, const char *axes, int is_broadcast) {
    int n_axes = (int)strcspn(axes, " "), missing = n_axes - view->ndim;
    if (missing < 0 || (missing && !is_broadcast)) return 0;
    Argument *argument = call->arguments + place;
    argument->data = view->buf;
    for (int axis = 0; axis < n_axes; axis++) {
        Index length = axis < missing ? 1 : view->shape[axis - missing];
        Index *size = call->size + (int)axes[axis];
        if (*size < 0) *size = length;
        if (*size != length && !(is_broadcast && length == 1)) return 0;
        argument->step[axis] = length == 1 ? 0 : view->strides[axis - missing] / view->itemsize;
    }
    return 1;
}

static PyObject *run(PyObject *capsule, PyObject *const *objects, Py_ssize_t count) {
    const Kernel *kernel = PyCapsule_GetPointer(capsule, NULL);
    const char *axes[MOST_ARGUMENTS];
    char marks[MOST_ARGUMENTS];
    int n_words = 0, n_views = 0;
    for (const char *word = kernel->signature; *word; word += strspn(word, " "), n_words++) {
        marks[n_words] = strchr(MARKS, *word) ? *word++ : ' ';
        axes[n_words] = word;
        word += strcspn(word, " ");
    }
    if (count != n_words) {
        return PyErr_Format(PyExc_TypeError, "%s takes %d arguments.", kernel->name, n_words);
    }

    Py_buffer views[MOST_ARGUMENTS];
    while (n_views < n_words && get_view(objects[n_views], marks[n_views], views + n_views))
        n_views++;
    Outcome outcome = DONE;
    if (n_views == n_words) {
        Call call = {.scratch = NULL};
        memset(call.size, -1, sizeof call.size);
        /* The arguments that are not broadcast come first, and set the sizes. */
        for (int is_broadcast = 0; is_broadcast < 2; is_broadcast++) {
            for (int place = 0; place < n_words; place++) {
                if ((marks[place] == '~') != is_broadcast) continue;
                if (!bind(&call, place, views + place, axes[place], is_broadcast))
                    outcome = WRONG_SHAPE;
            }
        }
        if (outcome == DONE) {
            Py_BEGIN_ALLOW_THREADS
            outcome = kernel->run(&call);
            free(call.scratch);
            Py_END_ALLOW_THREADS
        }
    }
    for (int place = 0; place < n_views; place++) PyBuffer_Release(views + place);

    if (n_views < n_words) return NULL;
    if (outcome == NO_MEMORY) return PyErr_NoMemory();
    if (outcome == WRONG_INDEX) {
        return PyErr_Format(PyExc_IndexError, "%s got an index out of range.", kernel->name);
    }
    if (outcome == WRONG_SHAPE) {
        return PyErr_Format(
            PyExc_ValueError, "%s needs the shapes %s.", kernel->name, kernel->signature
        );
    }
    Py_RETURN_NONE;
}

static PyMethodDef RUN = {"kernel", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL};

/* Put a dict of a table's kernels, by name, in `sets`. */
static int add_set(PyObject *sets, const char *name, const Kernel *table) {
    PyObject *set = PyDict_New();
    int failed = !set || PyDict_SetItemString(sets, name, set);
    for (const Kernel *kernel = table; kernel->name && !failed; kernel++) {
        PyObject *capsule = PyCapsule_New((void *)kernel, NULL, NULL);
        PyObject *function = capsule ? PyCFunction_New(&RUN, capsule) : NULL;
        failed = !function || PyDict_SetItemString(set, kernel->name, function);
        Py_XDECREF(capsule);
        Py_XDECREF(function);
    }
    Py_XDECREF(set);
    return failed;
}

/* INSTRUCTION_SETS holds the kernels that this CPU can run, the fastest last. */
static int fill(PyObject *module) {
    PyObject *sets = PyDict_New();
    int failed = !sets || PyModule_AddObjectRef(module, "INSTRUCTION_SETS", sets)
        || PyModule_AddIntConstant(module, "CHECKSUM", CHECKSUM)
        || add_set(sets, "baseline", baseline_kernels);
#ifdef HAS_WIDER_VECTORS
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        failed = failed || add_set(sets, "avx2", avx2_kernels);
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")
            && __builtin_cpu_supports("avx512vl")) {
            failed = failed || add_set(sets, "avx512", avx512_kernels);
        }
    }
#endif
    Py_XDECREF(sets);
    return failed ? -1 : 0;
}

static PyModuleDef_Slot SLOTS[] = {{Py_mod_exec, fill}, {0, NULL}};
static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_kernels", .m_slots = SLOTS};

PyMODINIT_FUNC PyInit__kernels(void) { return PyModuleDef_Init(&MODULE); }
