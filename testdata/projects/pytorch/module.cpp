#include <Python.h>
#include <c10/util/thread_name.h>

#include "chain.h"

static PyObject *energy(PyObject *, PyObject *) {
    c10::setThreadName("chain");
    return PyLong_FromLong(measure_energy());
}

static PyMethodDef methods[] = {{"energy", energy, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "chain", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_chain() { return PyModule_Create(&module); }
