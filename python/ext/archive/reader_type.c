#include "reader_type.h"

#include <errno.h>

#include "base/budget.h"
#include "base/error.h"
#include "call.h"
#include "entry.h"
#include "formats/open.h"
#include "io/reopen.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "syntax/pickle/loaded_size.h"

enum {
    COST_PER_JSON_BYTE = 32,
    LONGEST_GLOBAL = 1024 /* The memo can repeat a long name many times. */
};

size_t index_from_python(PyObject *index, size_t count)
{
    size_t value = PyLong_AsSize_t(index);
    if (value < count)
        return value;
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_IndexError, "index %R is not below %zu", index, count);
    return ACHAR_NONE;
}

/* A source, in a form that can be opened without the GIL. It borrows from the reader's `lenders`.
 */
typedef struct parsed_source {
    const char *path;
    PyObject *read;
    const void *memory;
    unsigned long long size;
} parsed_source;

static int parse_source(Reader *self, PyObject *source, parsed_source *parsed)
{
    *parsed = (parsed_source){0};
    PyObject *lender = NULL;
    if (PyUnicode_Check(source)) {
        if (PyUnicode_FSConverter(source, (void *)&lender))
            parsed->path = PyBytes_AS_STRING(lender);
    } else if (PyTuple_Check(source)) {
        if (PyArg_ParseTuple(source, "OK", &parsed->read, &parsed->size))
            lender = Py_NewRef(source);
    } else if ((lender = PyMemoryView_GetContiguous(source, PyBUF_READ, 'C'))) {
        parsed->memory = PyMemoryView_GET_BUFFER(lender)->buf;
        parsed->size = (size_t)PyMemoryView_GET_BUFFER(lender)->len;
    }
    int outcome = lender ? PyList_Append(self->lenders, lender) : -1;
    Py_XDECREF(lender);
    return outcome;
}

static achar_status open_input(achar_input *input, const parsed_source *source, achar_error *err)
{
    if (source->path)
        return achar_input_open_path(input, source->path, err);
    if (source->read)
        return achar_input_open_callback(input, source_over(source->read), source->size, err);
    *input = achar_input_over(source->memory, source->size);
    return ACHAR_OK;
}

static achar_status open_in_python(void *context, const char *name, achar_reader **file,
                                   achar_error *err)
{
    Reader *self = context;
    parsed_source parsed = {0};
    achar_status status = ACHAR_OK;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *source = PyObject_CallFunction(self->open_beside, "N", name_to_python(name));
    bool is_left_out = source == Py_None;
    if (!source && PyErr_ExceptionMatches(PyExc_FileNotFoundError)) {
        PyErr_Clear();
        status = achar_fail_system(err, ENOENT, "cannot open '%s'", name);
    } else if (!source || (!is_left_out && parse_source(self, source, &parsed) < 0)) {
        status = achar_fail(err, ACHAR_E_CANCELLED, ACHAR_NO_OFFSET, "stopped by an exception");
    }
    Py_XDECREF(source);
    PyGILState_Release(gil);
    if (status != ACHAR_OK || is_left_out)
        return status;
    achar_input input;
    status = parsed.path ? achar_input_open_among(&input, parsed.path, 0, err)
                         : open_input(&input, &parsed, err);
    return status == ACHAR_OK ? achar_reader_new(file, input, NULL, err) : status;
}

/* `source` is NULL for the folder itself. */
static achar_status open_file(Reader *self, const parsed_source *source, bool is_first,
                              achar_error *err)
{
    achar_folder folder = {self->open_beside == Py_None ? NULL : open_in_python, self};
    if (!source)
        return achar_reader_open_folder(&self->file, folder, err);
    if (source->path && !folder.open && !is_first)
        return achar_reader_open_path(&self->file, source->path, err);
    achar_input input;
    achar_status status = open_input(&input, source, err);
    if (status != ACHAR_OK)
        return status;
    return is_first && !folder.open ? achar_reader_open_first(&self->file, input, source->path, err)
                                    : achar_reader_open_input(&self->file, input, folder, err);
}

static int open_source(Reader *self, PyObject *source, bool is_first)
{
    parsed_source parsed;
    bool is_folder = source == Py_None && self->open_beside != Py_None;
    if (!is_folder && parse_source(self, source, &parsed) < 0)
        return -1;
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = open_file(self, is_folder ? NULL : &parsed, is_first, &err);
    PyEval_RestoreThread(thread);
    return call_finish(status, &err, self->label, READING);
}

static PyObject *reader_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *source, *label, *open_beside = Py_None;
    int is_first = false;
    if (!PyArg_ParseTuple(args, "OU|Op:Reader", &source, &label, &open_beside, &is_first))
        return NULL;
    Reader *self = (Reader *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->open_beside = Py_NewRef(open_beside);
    self->label = Py_NewRef(label);
    self->lenders = PyList_New(0);
    if (!self->lenders || open_source(self, source, is_first) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void release_file(Reader *self)
{
    achar_reader_close(self->file);
    self->file = NULL;
    Py_CLEAR(self->lenders);
    Py_CLEAR(self->open_beside);
}

static void reader_dealloc(PyObject *object)
{
    Reader *self = (Reader *)object;
    release_file(self);
    Py_XDECREF(self->label);
    free_instance(self);
}

static PyObject *reader_close(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    Reader *self = (Reader *)object;
    self->closed = true;
    if (self->users == 0)
        release_file(self);
    Py_RETURN_NONE;
}

static int check_open(const Reader *self)
{
    if (!self->closed)
        return 0;
    PyErr_Format(PyExc_ValueError, "%U is closed", self->label);
    return -1;
}

static PyObject *while_open(PyObject *object, PyObject *(*method)(Reader *, PyObject *),
                            PyObject *argument)
{
    Reader *self = (Reader *)object;
    if (check_open(self) < 0)
        return NULL;
    self->users++;
    PyObject *result = method(self, argument);
    if (--self->users == 0 && self->closed)
        release_file(self);
    return result;
}

/* Raises if this many bytes of Python objects would pass the budget for reading the file. */
static int check_cost(const Reader *self, uint64_t cost)
{
    achar_error err;
    achar_budget_begin();
    achar_budget_add_file(-1, self->file->file_bytes);
    (void)achar_budget_allows(cost);
    return call_finish(achar_budget_end(ACHAR_OK, &err), &err, self->label, READING);
}

/* The text is valid, but Python has limits of its own on depth and on digits. */
static PyObject *parse_json(const Reader *self, achar_text text)
{
    PyObject *json = check_cost(self, (uint64_t)text.size * COST_PER_JSON_BYTE) < 0
                         ? NULL
                         : PyImport_ImportModule("json");
    if (!json)
        return NULL;
    PyObject *value = PyObject_CallMethod(json, "loads", "s#", text.data, (Py_ssize_t)text.size);
    Py_DECREF(json);
    if (!value && (PyErr_ExceptionMatches(PyExc_ValueError) ||
                   PyErr_ExceptionMatches(PyExc_RecursionError))) {
        PyErr_Clear();
        achar_error err;
        achar_status status = achar_fail(&err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                                         "its JSON nests too deep or has too long a number");
        (void)call_finish(status, &err, self->label, READING);
    }
    return value;
}

static int put_parsed(const Reader *self, PyObject *dict, achar_text key, achar_text text)
{
    PyObject *name = PyUnicode_DecodeUTF8(key.data, (Py_ssize_t)key.size, NULL);
    PyObject *value = name ? parse_json(self, text) : NULL;
    int outcome = value ? PyDict_SetItem(dict, name, value) : -1;
    Py_XDECREF(name);
    Py_XDECREF(value);
    return outcome;
}

static PyObject *reader_manifest(Reader *self, PyObject *Py_UNUSED(nothing))
{
    PyObject *manifest = PyDict_New();
    if (!manifest || !self->file->manifest.data)
        return manifest;
    achar_arena arena = {0};
    achar_json json = achar_json_over(self->file->manifest, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        achar_text value = achar_json_skip(&json);
        if (json.status == ACHAR_OK && !achar_text_is(key, "tensors") &&
            put_parsed(self, manifest, key, value) < 0)
            break;
    }
    achar_error err;
    achar_status status = achar_json_check(&json, "the manifest", 0, &err);
    achar_arena_free(&arena);
    if (call_finish(status, &err, self->label, READING) < 0)
        Py_CLEAR(manifest);
    return manifest;
}

static PyObject *reader_metadata(Reader *self, PyObject *Py_UNUSED(nothing))
{
    return self->file->metadata.data ? parse_json(self, self->file->metadata) : PyDict_New();
}

static PyObject *data_of_member(Reader *self, size_t member)
{
    if (member == ACHAR_NONE)
        Py_RETURN_NONE;
    uint64_t size = achar_member_data_size(&self->file->table.members[member]);
    PyObject *data = size > PY_SSIZE_T_MAX / 2 ? PyErr_NoMemory()
                                               : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!data)
        return NULL;
    achar_request request = {.member = member, .dst = PyBytes_AS_STRING(data)};
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_read_members(self->file, &request, 1, NULL, &err);
    PyEval_RestoreThread(thread);
    if (call_finish(status, &err, self->label, READING) < 0)
        Py_CLEAR(data);
    return data;
}

static PyObject *reader_pickle(Reader *self, PyObject *Py_UNUSED(nothing))
{
    return data_of_member(self, self->file->pickle);
}

static PyObject *inert_pickle_in(Reader *self, size_t member)
{
    if (member == ACHAR_NONE)
        Py_RETURN_NONE;
    if (check_cost(self, achar_member_data_size(&self->file->table.members[member])) < 0)
        return NULL;
    PyObject *pickle = data_of_member(self, member);
    if (pickle && check_cost(self, achar_pickle_loaded_size(PyBytes_AS_STRING(pickle),
                                                            (size_t)PyBytes_GET_SIZE(pickle))) < 0)
        Py_CLEAR(pickle);
    return pickle;
}

static PyObject *reader_inert_pickle(Reader *self, PyObject *args)
{
    const char *name = NULL;
    if (!PyArg_ParseTuple(args, "|s:inert_pickle", &name))
        return NULL;
    return inert_pickle_in(self, name ? achar_reader_find_attachment(self->file, name)
                                      : self->file->pickle);
}

static PyObject *reader_module_data(Reader *self, PyObject *Py_UNUSED(nothing))
{
    return inert_pickle_in(self, self->file->modules);
}

static PyObject *reader_attachment(Reader *self, PyObject *name)
{
    const char *text = PyUnicode_AsUTF8(name);
    return text ? data_of_member(self, achar_reader_find_attachment(self->file, text)) : NULL;
}

static PyObject *reader_member_data(Reader *self, PyObject *index)
{
    size_t member = index_from_python(index, self->file->table.member_count);
    return member == ACHAR_NONE ? NULL : data_of_member(self, member);
}

static PyObject *reader_entry(Reader *self, PyObject *index)
{
    const achar_table *table = &self->file->table;
    size_t row = index_from_python(index, table->entry_count);
    return row == ACHAR_NONE ? NULL : entry_to_python(state_of(self), &table->entries[row]);
}

static int put_name(PyObject *names, const char *text, size_t row)
{
    PyObject *name = name_to_python(text);
    PyObject *index = name ? PyLong_FromSize_t(row) : NULL;
    int outcome = index ? PyDict_SetItem(names, name, index) : -1;
    Py_XDECREF(name);
    Py_XDECREF(index);
    return outcome;
}

static PyObject *reader_names(Reader *self, PyObject *Py_UNUSED(nothing))
{
    const achar_table *table = &self->file->table;
    PyObject *names = PyDict_New();
    for (size_t row = 0; names && row < table->entry_count; row++) {
        const achar_entry *entry = &table->entries[row];
        for (size_t i = 0; names && i <= entry->alias_count; i++)
            if (put_name(names, i ? entry->aliases[i - 1] : entry->name, row) < 0)
                Py_CLEAR(names);
    }
    return names;
}

static int put_storage(PyObject *members, const achar_reader *file, const achar_value *id)
{
    achar_torch_storage storage;
    if (!achar_as_torch_storage(id, &storage))
        return 0;
    achar_text text = storage.key;
    PyObject *key = PyUnicode_DecodeUTF8(text.data, (Py_ssize_t)text.size, "surrogateescape");
    PyObject *member =
        key ? PyLong_FromSize_t(achar_torch_find_storage(file, text.data, text.size)) : NULL;
    int outcome = member ? PyDict_SetItem(members, key, member) : -1;
    Py_XDECREF(key);
    Py_XDECREF(member);
    return outcome;
}

static PyObject *reader_storages(Reader *self, PyObject *Py_UNUSED(nothing))
{
    const achar_torch_file *torch = achar_torch_file_of(self->file);
    PyObject *members = PyDict_New();
    for (size_t i = 0; members && torch && i < torch->pickle.persistents.count; i++)
        if (put_storage(members, self->file, torch->pickle.persistents.at[i]) < 0)
            Py_CLEAR(members);
    return Py_BuildValue("NO", members, torch && torch->big_endian ? Py_True : Py_False);
}

static PyObject *reader_array_count(Reader *self, PyObject *Py_UNUSED(nothing))
{
    const achar_torch_file *torch = achar_torch_file_of(self->file);
    return torch && torch->rest ? PyLong_FromSize_t(torch->array_count) : Py_NewRef(Py_None);
}

static PyObject *reader_globals(Reader *self, PyObject *Py_UNUSED(nothing))
{
    const achar_torch_file *torch = achar_torch_file_of(self->file);
    PyObject *names = PySet_New(NULL);
    for (size_t i = 0; names && torch && i < torch->pickle.globals.count; i++) {
        const achar_global *global = torch->pickle.globals.at[i]->global;
        achar_text parts[] = {global->module, global->name};
        PyObject *name =
            Py_BuildValue("y#y#", parts[0].data, (Py_ssize_t)Py_MIN(parts[0].size, LONGEST_GLOBAL),
                          parts[1].data, (Py_ssize_t)Py_MIN(parts[1].size, LONGEST_GLOBAL));
        if (!name || PySet_Add(names, name) < 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return Py_BuildValue("NI", names, torch ? torch->pickle.protocol : 0);
}

static PyObject *reader_devices(Reader *self, PyObject *Py_UNUSED(nothing))
{
    const achar_table *table = &self->file->table;
    PyObject *devices = PySet_New(NULL);
    for (size_t row = 0; devices && row < table->entry_count; row++) {
        const char *text = table->entries[row].traits.device;
        if (!text || strcmp(text, "cpu") == 0)
            continue;
        PyObject *device = name_to_python(text);
        if (!device || PySet_Add(devices, device) < 0)
            Py_CLEAR(devices);
        Py_XDECREF(device);
    }
    return devices;
}

static Py_ssize_t reader_length(PyObject *object)
{
    Reader *self = (Reader *)object;
    return check_open(self) < 0 ? -1 : (Py_ssize_t)self->file->table.entry_count;
}

/* Defines the getter of a property that is an expression of `format`. */
#define FORMAT_GETTER(name, value)                                                                 \
    static PyObject *get_##name(PyObject *object, void *Py_UNUSED(closure))                        \
    {                                                                                              \
        if (check_open((Reader *)object) < 0)                                                      \
            return NULL;                                                                           \
        const achar_format *format = ((Reader *)object)->file->format;                             \
        return value;                                                                              \
    }

static const char *const pickle_kinds[] = {[ACHAR_PICKLE_OF_ENTRIES] = "entries",
                                           [ACHAR_PICKLE_OF_STORAGES] = "storages"};

FORMAT_GETTER(format, PyUnicode_FromString(format->name))
FORMAT_GETTER(pickle_kind, Py_BuildValue("z", pickle_kinds[format->pickle_kind]))
FORMAT_GETTER(escapes_names, PyBool_FromLong(format->escapes_names))
FORMAT_GETTER(is_single_array, PyBool_FromLong(format->is_single_array))

static PyObject *get_trailing(PyObject *object, void *Py_UNUSED(closure))
{
    if (check_open((Reader *)object) < 0)
        return NULL;
    const achar_reader *file = ((Reader *)object)->file;
    return PyLong_FromUnsignedLongLong(file->packed_size ? 0 : file->trailing);
}

static PyObject *get_label(PyObject *object, void *Py_UNUSED(closure))
{
    return Py_NewRef(((Reader *)object)->label);
}

/* The methods that need the file, each with its calling convention. */
#define FILE_METHODS(X)                                                                            \
    X(array_count, METH_NOARGS)                                                                    \
    X(attachment, METH_O)                                                                          \
    X(check, METH_VARARGS)                                                                         \
    X(devices, METH_NOARGS)                                                                        \
    X(entry, METH_O)                                                                               \
    X(fill, METH_VARARGS)                                                                          \
    X(globals, METH_NOARGS)                                                                        \
    X(inert_pickle, METH_VARARGS)                                                                  \
    X(load, METH_VARARGS)                                                                          \
    X(manifest, METH_NOARGS)                                                                       \
    X(member_data, METH_O)                                                                         \
    X(members, METH_VARARGS)                                                                       \
    X(metadata, METH_NOARGS)                                                                       \
    X(module_data, METH_NOARGS)                                                                    \
    X(names, METH_NOARGS)                                                                          \
    X(pickle, METH_NOARGS)                                                                         \
    X(relay, METH_VARARGS)                                                                         \
    X(storages, METH_NOARGS)                                                                       \
    X(stored_size, METH_O)                                                                         \
    X(values, METH_VARARGS)                                                                        \
    X(verify, METH_O)

#define DEFINE_METHOD(name, flags)                                                                 \
    static PyObject *call_##name(PyObject *self, PyObject *argument)                               \
    {                                                                                              \
        return while_open(self, reader_##name, argument);                                          \
    }
#define LIST_METHOD(name, flags) {#name, call_##name, flags, NULL},

FILE_METHODS(DEFINE_METHOD)

static PyMethodDef methods[] = {
    {"close", reader_close, METH_NOARGS, NULL},
    FILE_METHODS(LIST_METHOD){NULL, NULL, 0, NULL},
};

static PyGetSetDef properties[] = {
    {.name = "format", .get = get_format},
    {.name = "pickle_kind", .get = get_pickle_kind},
    {.name = "escapes_names", .get = get_escapes_names},
    {.name = "is_single_array", .get = get_is_single_array},
    {.name = "label", .get = get_label},
    {.name = "trailing", .get = get_trailing},
    {.name = NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, reader_new},    {Py_tp_dealloc, reader_dealloc}, {Py_tp_methods, methods},
    {Py_tp_getset, properties}, {Py_mp_length, reader_length},   {0, NULL},
};

PyType_Spec reader_spec = {
    .name = "achar._native.archive.Reader",
    .basicsize = sizeof(Reader),
    .flags = FINAL_TYPE_FLAGS,
    .slots = slots,
};
