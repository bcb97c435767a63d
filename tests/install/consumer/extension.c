/* A Python extension module. Its run() calls the README's program, whose main has been renamed. */
#include <Python.h>

int readme_main(void);

static PyObject *run(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    PyThreadState *state = PyEval_SaveThread();
    int status = readme_main();
    PyEval_RestoreThread(state);
    return PyLong_FromLong(status);
}

static PyMethodDef methods[] = {{"run", run, METH_NOARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "readme", .m_methods = methods};

PyMODINIT_FUNC PyInit_readme(void) {
    return PyModule_Create(&definition);
}
