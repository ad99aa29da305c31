/* The module achar._native.digest. digest.pyi states its contract. */
#include "graph.h"
#include "values.h"

#include "io/parallel.h"

typedef struct {
    PyObject_HEAD
    graph graph;
    PyObject *stream, *tensors; /* which the graph borrows from */
} graph_object;

static PyObject *graph_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"", "", NULL};
    PyObject *stream, *tensors;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "SO!:Graph", names, &stream, &PyTuple_Type,
                                     &tensors))
        return NULL;
    graph_object *self = (graph_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->stream = Py_NewRef(stream);
    self->tensors = Py_NewRef(tensors);
    if (graph_read(&self->graph, stream, tensors) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void graph_dealloc(graph_object *self)
{
    PyTypeObject *type = Py_TYPE(self);
    graph_free(&self->graph);
    Py_DECREF(self->stream);
    Py_DECREF(self->tensors);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *order_sets(graph_object *self, PyObject *Py_UNUSED(unused))
{
    uint32_t failed_set;
    if (graph_order_sets(&self->graph, &failed_set) < 0)
        return NULL;
    return failed_set == NONE ? Py_NewRef(Py_None) : PyLong_FromUnsignedLong(failed_set);
}

/* NONE, with IndexError set, if the graph has no such node. */
static uint32_t index_of(const graph_object *self, PyObject *position)
{
    size_t index = PyLong_AsSize_t(position);
    if (index < self->graph.nodes.count)
        return (uint32_t)index;
    PyErr_Format(PyExc_IndexError, "there is no node %R", position);
    return NONE;
}

static PyObject *encode(graph_object *self, PyObject *args)
{
    PyObject *write, *digest, *position = Py_None;
    if (!PyArg_UnpackTuple(args, "encode", 2, 3, &write, &digest, &position))
        return NULL;
    uint32_t index = position == Py_None ? self->graph.root : index_of(self, position);
    if (index == NONE || graph_encode(&self->graph, index, write, digest) < 0)
        return NULL;
    Py_RETURN_NONE;
}

/* Adds the strings among a node's children to `found`, but for labels and attributes' names. */
static int add_strings(PyObject *found, const graph *g, const node *holder, size_t longest)
{
    size_t count = holder->kind == KIND_NAMED || holder->kind == KIND_WRAPPED ? 1 : holder->size;
    int status = 0;
    for (size_t i = 0; status == 0 && i < count; i++) {
        const node *n = &g->nodes.items[children_of(g, holder)[i]];
        if (n->kind != KIND_STR || n->size > longest)
            continue;
        PyObject *text =
            PyUnicode_DecodeUTF8((const char *)bytes_of(n), (Py_ssize_t)n->size, "surrogatepass");
        if (!text)
            return -1;
        if (holder->kind != KIND_DICT || i % 2 || !PyUnicode_IsIdentifier(text))
            status = PySet_Add(found, text);
        Py_DECREF(text);
    }
    return status;
}

static PyObject *strings(graph_object *self, PyObject *limit)
{
    size_t longest = PyLong_AsSize_t(limit);
    PyObject *found = PyErr_Occurred() ? NULL : PySet_New(NULL);
    for (size_t i = 0; found && i < self->graph.nodes.count; i++) {
        const node *n = &self->graph.nodes.items[i];
        if (!n->is_atom && n->kind != KIND_GLOBAL &&
            add_strings(found, &self->graph, n, longest) < 0)
            Py_CLEAR(found);
    }
    return found;
}

static PyObject *root(graph_object *self, PyObject *Py_UNUSED(unused))
{
    return PyLong_FromUnsignedLong(self->graph.root);
}

static PyObject *node_at(graph_object *self, PyObject *position)
{
    uint32_t index = index_of(self, position);
    if (index == NONE)
        return NULL;
    const node *n = &self->graph.nodes.items[index];
    if (n->is_atom)
        return Py_BuildValue("Cy#", n->kind, bytes_of(n), (Py_ssize_t)n->size);
    PyObject *children = PyTuple_New((Py_ssize_t)n->size);
    for (size_t i = 0; children && i < n->size; i++) {
        PyObject *child = PyLong_FromUnsignedLong(children_of(&self->graph, n)[i]);
        if (child)
            PyTuple_SET_ITEM(children, (Py_ssize_t)i, child);
        else
            Py_CLEAR(children);
    }
    return Py_BuildValue("CN", n->kind, children);
}

static PyMethodDef graph_methods[] = {
    {"order_sets", (PyCFunction)order_sets, METH_NOARGS, NULL},
    {"encode", (PyCFunction)encode, METH_VARARGS, NULL},
    {"strings", (PyCFunction)strings, METH_O, NULL},
    {"root", (PyCFunction)root, METH_NOARGS, NULL},
    {"node", (PyCFunction)node_at, METH_O, NULL},
    {0},
};

static PyType_Slot graph_slots[] = {
    {Py_tp_new, graph_new},
    {Py_tp_dealloc, graph_dealloc},
    {Py_tp_methods, graph_methods},
    {0, NULL},
};

static PyType_Spec graph_spec = {
    .name = "achar._native.digest.Graph",
    .basicsize = sizeof(graph_object),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = graph_slots,
};

static PyObject *threads_for(PyObject *Py_UNUSED(module), PyObject *amount)
{
    uint64_t bytes = PyLong_AsUnsignedLongLong(amount);
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLong(achar_threads_for(bytes));
}

static PyMethodDef functions[] = {
    {"read_values", read_values, METH_VARARGS, NULL},
    {"threads_for", threads_for, METH_O, NULL},
    {0},
};

static int module_exec(PyObject *module)
{
    PyObject *type = PyType_FromModuleAndSpec(module, &graph_spec, NULL);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return status;
}

static PyModuleDef_Slot module_slots[] = {{Py_mod_exec, module_exec}, {0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "achar._native.digest",
    .m_doc = "From the walk's stream to the bytes that a fingerprint is taken of.",
    .m_methods = functions,
    .m_slots = module_slots,
};

PyMODINIT_FUNC PyInit_digest(void)
{
    return PyModuleDef_Init(&definition);
}
