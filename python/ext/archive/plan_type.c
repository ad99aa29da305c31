/* Defines Plan, an archive that is ready to be written, and the Pages that hold its snapshot. */
#include "plan_type.h"

#include <sys/mman.h>

typedef struct Pages {
    PyObject ob_base;
    achar_pages pages;
    bool lent;
} Pages;

typedef struct Plan {
    PyObject ob_base;
    achar_plan *plan;
    tensor_list tensors;
    uint64_t nbytes;
    PyObject *borrowed; /* a list of the bytes objects that `plan` points into */
    Pages *snapshot;
    bool busy;
} Plan;

static void pages_dealloc(PyObject *self)
{
    achar_pages_free(&((Pages *)self)->pages);
    free_instance(self);
}

static PyType_Slot pages_slots[] = {
    {Py_tp_dealloc, pages_dealloc},
    {0, NULL},
};

PyType_Spec pages_spec = {
    .name = "achar._native.archive.Pages",
    .basicsize = sizeof(Pages),
    .flags = FINAL_TYPE_FLAGS,
    .slots = pages_slots,
};

/* None leaves `bytes` as it is. */
static int borrow(Plan *self, achar_bytes *bytes, PyObject *object)
{
    char *data;
    Py_ssize_t size;
    if (object == Py_None)
        return 0;
    if (PyBytes_AsStringAndSize(object, &data, &size) < 0)
        return -1;
    *bytes = (achar_bytes){.data = data, .size = (size_t)size};
    self->nbytes += bytes->size;
    return PyList_Append(self->borrowed, object);
}

static int borrow_attachments(Plan *self, achar_contents *contents, PyObject *dict)
{
    achar_arena *arena = &self->tensors.arena;
    contents->attachment_count = (size_t)PyDict_GET_SIZE(dict);
    achar_attachment *next = achar_arena_array(arena, contents->attachment_count, sizeof *next);
    contents->attachments = next;
    if (!next) {
        PyErr_NoMemory();
        return -1;
    }
    PyObject *name, *data;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &data); next++) {
        next->name = PyUnicode_AsUTF8(name);
        if (!next->name || PyList_Append(self->borrowed, name) < 0 ||
            borrow(self, &next->bytes, data) < 0)
            return -1;
    }
    return 0;
}

static int plan_fill(Plan *self, PyObject *args)
{
    PyObject *views, *names, *readers, *stream, *modules, *attachments, *manifest;
    achar_contents contents = {0};
    self->borrowed = PyList_New(0);
    if (!self->borrowed ||
        !PyArg_ParseTuple(args, "OOOOOO!O:Plan", &views, &names, &readers, &stream, &modules,
                          &PyDict_Type, &attachments, &manifest) ||
        tensor_list_fill(&self->tensors, views, names, readers) < 0 ||
        borrow(self, &contents.pickle, stream) < 0 ||
        borrow(self, &contents.modules, modules) < 0 ||
        borrow(self, &contents.extra_json, manifest) < 0 ||
        borrow_attachments(self, &contents, attachments) < 0)
        return -1;
    contents.tensors = self->tensors.tensors;
    contents.tensor_count = self->tensors.count;
    self->nbytes += self->tensors.nbytes;
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_plan_new(&self->plan, &contents, &err);
    PyEval_RestoreThread(thread);
    return call_finish(status, &err, NULL, WRITING);
}

static PyObject *plan_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *self = type->tp_alloc(type, 0);
    if (self && plan_fill((Plan *)self, args) < 0)
        Py_CLEAR(self);
    return self;
}

static void plan_dealloc(PyObject *object)
{
    Plan *self = (Plan *)object;
    achar_plan_free(self->plan);
    tensor_list_free(&self->tensors);
    Py_XDECREF(self->borrowed);
    if (self->snapshot)
        self->snapshot->lent = false;
    Py_XDECREF(self->snapshot);
    free_instance(self);
}

static PyObject *refuse_second_user(void)
{
    return PyErr_Format(PyExc_RuntimeError, "a plan and its pages serve one call at a time");
}

/* Keeps forked children from inheriting the pages. Otherwise the next snapshot would trigger
 * copy-on-write for every page, and the child would keep the old ones alive. */
static void keep_from_children(const achar_pages *pages)
{
#ifdef MADV_WIPEONFORK
    (void)madvise(pages->data, pages->size, MADV_WIPEONFORK);
#else
    (void)pages;
#endif
}

static PyObject *plan_snapshot(PyObject *object, PyObject *args)
{
    Plan *self = (Plan *)object;
    Pages *pages;
    PyObject *report;
    if (!PyArg_ParseTuple(args, "O!O:snapshot", state_of(self)->pages_type, &pages, &report))
        return NULL;
    if (self->busy || self->snapshot || pages->lent)
        return refuse_second_user();
    self->snapshot = (Pages *)Py_NewRef(pages);
    self->busy = pages->lent = true;
    achar_progress progress;
    progress_init(&progress, report, 0);
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_plan_snapshot(self->plan, &pages->pages, &progress, &err);
    PyEval_RestoreThread(thread);
    self->busy = false;
    if (tensor_list_finish(&self->tensors, status, &err, NULL) < 0)
        return NULL;
    keep_from_children(&pages->pages);
    tensor_list_release(&self->tensors);
    Py_RETURN_NONE;
}

static PyObject *plan_write(PyObject *object, PyObject *args)
{
    Plan *self = (Plan *)object;
    PyObject *target, *label, *compress, *report;
    int durable;
    if (!PyArg_ParseTuple(args, "OUOpO:write", &target, &label, &compress, &durable, &report))
        return NULL;
    if (self->busy)
        return refuse_second_user();
    destination to;
    if (destination_from_python(&to, target) < 0)
        return NULL;
    achar_progress progress;
    progress_init(&progress, report, 0);
    achar_write_options options = {.durable = durable, .progress = &progress};
    if (compress != Py_False)
        options.method = compress == Py_True ? ACHAR_DEFLATED : ACHAR_FLOATS;
    achar_error err;
    self->busy = true;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status =
        to.path ? achar_plan_write_path(self->plan, PyBytes_AS_STRING(to.path), &options, &err)
                : achar_plan_write_sink(self->plan, &to.sink, &options, &err);
    PyEval_RestoreThread(thread);
    self->busy = false;
    Py_XDECREF(to.path);
    if (tensor_list_finish(&self->tensors, status, &err, label) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *plan_scan(PyObject *object, PyObject *args)
{
    Plan *self = (Plan *)object;
    if (self->busy)
        return refuse_second_user();
    self->busy = true;
    PyObject *result = scan_plan(self->plan, &self->tensors, args);
    self->busy = false;
    return result;
}

static PyObject *plan_amend(PyObject *object, PyObject *args)
{
    Plan *self = (Plan *)object;
    return self->busy ? refuse_second_user() : amend_plan(self->plan, args);
}

/* Defines a method that is a function of packing.h. Several threads may be in `read` at once. */
#define PACKING_METHOD(name, function)                                                             \
    static PyObject *plan_##name(PyObject *object, PyObject *args)                                 \
    {                                                                                              \
        Plan *self = (Plan *)object;                                                               \
        return self->busy ? refuse_second_user() : function(self->plan, &self->tensors, args);     \
    }

PACKING_METHOD(drop, drop_members)
PACKING_METHOD(members, list_members)
PACKING_METHOD(read, read_member)
PACKING_METHOD(refer, refer_to_packs)

static PyObject *get_nbytes(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(((Plan *)self)->nbytes);
}

static PyMethodDef plan_methods[] = {
    {"amend", plan_amend, METH_VARARGS, NULL},
    {"drop", plan_drop, METH_VARARGS, NULL},
    {"members", plan_members, METH_NOARGS, NULL},
    {"read", plan_read, METH_VARARGS, NULL},
    {"refer", plan_refer, METH_VARARGS, NULL},
    {"scan", plan_scan, METH_VARARGS, NULL},
    {"snapshot", plan_snapshot, METH_VARARGS, NULL},
    {"write", plan_write, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef plan_properties[] = {
    {.name = "nbytes", .get = get_nbytes},
    {.name = NULL},
};

static PyType_Slot plan_slots[] = {
    {Py_tp_new, plan_new},
    {Py_tp_dealloc, plan_dealloc},
    {Py_tp_methods, plan_methods},
    {Py_tp_getset, plan_properties},
    {0, NULL},
};

PyType_Spec plan_spec = {
    .name = "achar._native.archive.Plan",
    .basicsize = sizeof(Plan),
    .flags = FINAL_TYPE_FLAGS,
    .slots = plan_slots,
};
