/* The Python module `feedbench.data._kernel`, whose functions `_kernel.pyi` describes. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "render.h"

struct job {
    Py_buffer buffer;
    struct side down, across;
    int is_flipped;
    bool is_done;
};

static PyObject *size(PyObject *Py_UNUSED(module), PyObject *encoded) {
    Py_buffer file;
    struct header header;
    if (PyObject_GetBuffer(encoded, &file, PyBUF_SIMPLE))
        return NULL;
    bool is_usual = read_header(file.buf, (size_t)file.len, &header);
    PyBuffer_Release(&file);
    return is_usual ? Py_BuildValue("ii", header.height, header.width) : Py_NewRef(Py_None);
}

static PyObject *decode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer file, rgb;
    struct rectangle r;
    if (!PyArg_ParseTuple(arguments, "y*iiiiw*", &file, &r.top, &r.left, &r.height, &r.width, &rgb))
        return NULL;
    bool is_decoded = rgb.len / 3 == (int64_t)r.height * r.width;
    Py_BEGIN_ALLOW_THREADS
    is_decoded = is_decoded && decode_region(file.buf, (size_t)file.len, r, rgb.buf);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&file);
    PyBuffer_Release(&rgb);
    return PyBool_FromLong(is_decoded);
}

static bool parse_job(PyObject *given, struct job *job) {
    PyObject *image;
    struct side *d = &job->down, *a = &job->across;
    return PyArg_ParseTuple(
               given, "O(iidd)(iidd)p", &image, &d->first, &d->count, &d->start, &d->length,
               &a->first, &a->count, &a->start, &a->length, &job->is_flipped
           ) &&
           !PyObject_GetBuffer(image, &job->buffer, PyBUF_STRIDES);
}

/* Returns false for a buffer that is neither a run of bytes nor rows of RGB pixels. */
static bool as_image(const Py_buffer *view, struct image *image) {
    *image = (struct image){.bytes = view->buf, .size = (size_t)view->len};
    if (view->itemsize != 1 || !view->len || view->ndim < 1 || view->strides[view->ndim - 1] != 1)
        return false;
    if (view->ndim != 3)
        return view->ndim == 1;
    image->height = (int)view->shape[0], image->width = (int)view->shape[1];
    image->stride = view->strides[0];
    return view->shape[2] == 3 && view->strides[1] == 3 && view->len <= INT_MAX;
}

static void run(struct job *jobs, Py_ssize_t count, struct target target, Py_ssize_t each_bytes) {
    for (struct job *job = jobs; job < jobs + count; job++) {
        struct image image;
        target.is_flipped = job->is_flipped;
        job->is_done =
            as_image(&job->buffer, &image) && render(image, job->down, job->across, &target);
        target.memory = (char *)target.memory + each_bytes;
    }
}

static PyObject *undone(const struct job *jobs, Py_ssize_t count) {
    PyObject *places = PyList_New(0);
    for (Py_ssize_t at = 0; places && at < count; at++)
        if (!jobs[at].is_done) {
            PyObject *place = PyLong_FromSsize_t(at);
            if (!place || PyList_Append(places, place))
                Py_CLEAR(places);
            Py_XDECREF(place);
        }
    return places;
}

static PyObject *render_all(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *given, *result = NULL;
    Py_buffer out;
    struct target t = {0};
    float *s = t.scale, *o = t.offset;
    if (!PyArg_ParseTuple(
            arguments, "O!w*ii|((fff)(fff))", &PyList_Type, &given, &out, &t.height, &t.width, s,
            s + 1, s + 2, o, o + 1, o + 2
        ))
        return NULL;
    t.memory = out.buf, t.is_float = PyTuple_Size(arguments) > 4;
    Py_ssize_t count = PyList_Size(given), parsed = 0, pixel = t.is_float ? 3 * sizeof(float) : 3;
    struct job *jobs = PyMem_Calloc((size_t)count, sizeof *jobs);
    if (!jobs)
        PyErr_NoMemory();
    else if (!count || out.len / count / pixel != (int64_t)t.height * t.width)
        PyErr_SetString(PyExc_ValueError, "The batch does not have the size of these samples.");
    else {
        for (PyObject *job; parsed < count; parsed++)
            if (!(job = PyList_GetItem(given, parsed)) || !parse_job(job, &jobs[parsed]))
                break;
        if (parsed == count) {
            Py_BEGIN_ALLOW_THREADS
            run(jobs, count, t, out.len / count);
            Py_END_ALLOW_THREADS
            result = undone(jobs, count);
        }
    }
    while (parsed--)
        PyBuffer_Release(&jobs[parsed].buffer);
    PyMem_Free(jobs);
    PyBuffer_Release(&out);
    return result;
}

static PyMethodDef methods[] = {
    {"size", size, METH_O, NULL},
    {"decode", decode, METH_VARARGS, NULL},
    {"render", render_all, METH_VARARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2"))
        return PyErr_Format(PyExc_ImportError, "this processor lacks AVX2");
    return PyModule_Create(&definition);
}
