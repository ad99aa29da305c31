/* Python lists the tensors, and each becomes a member that calls Python for its bytes. Python in
 * turn reads the files through the reader's inputs, so every kind of source serves. */
#include "module.h"

#include "base/checked.h"
#include "base/error_context.h"
#include "call.h"
#include "formats/delegated/delegate.h"
#include "formats/open.h"
#include "read/verify.h"
#include "syntax/limits.h"

/* A reader's `state`. */
typedef struct session {
    PyObject *handle;   /* a capsule, whose context is the reader until that closes */
    PyObject *contents; /* an achar._formats.contents.Contents */
} session;

typedef struct decoder {
    achar_input input;
    const session *session;
    size_t row;
} decoder;

static bool is_own(PyObject *error, const char *class_name)
{
    PyObject *class = PyImport_ImportModuleAttrString("achar._errors", class_name);
    bool matches = class && PyErr_GivenExceptionMatches(error, class);
    Py_XDECREF(class);
    return matches;
}

/* Turns the pending exception into a status. One that has none, such as Ctrl-C's, stays set. */
static achar_status take_exception(achar_error *err)
{
    PyObject *error = PyErr_GetRaisedException();
    const PyOSErrorObject *system =
        PyErr_GivenExceptionMatches(error, PyExc_OSError) ? (PyOSErrorObject *)error : NULL;
    bool has_errno = system && system->myerrno && PyLong_Check(system->myerrno);
    achar_status status = is_own(error, "CorruptError") ? ACHAR_E_CORRUPT
                          : is_own(error, "LoadError")  ? ACHAR_E_UNSUPPORTED
                          : PyErr_GivenExceptionMatches(error, PyExc_MemoryError) ? ACHAR_E_MEMORY
                          : has_errno ? ACHAR_E_IO
                                      : ACHAR_E_CANCELLED;
    if (status == ACHAR_E_CANCELLED) {
        PyErr_SetRaisedException(error);
        return achar_fail(err, status, ACHAR_NO_OFFSET, "stopped by an exception");
    }
    PyObject *text = PyObject_Str(has_errno ? system->strerror : error);
    PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    achar_error_set(err, status, 0, ACHAR_NO_OFFSET, "%s",
                    bytes && status != ACHAR_E_MEMORY ? PyBytes_AS_STRING(bytes) : "out of memory");
    if (has_errno && err)
        err->system_errno = (int)PyLong_AsLong(system->myerrno);
    PyErr_Clear();
    Py_XDECREF(bytes);
    Py_XDECREF(text);
    Py_DECREF(error);
    return status;
}

/* What Python calls. */

static achar_reader *reader_of(PyObject *handle)
{
    achar_reader *reader = PyCapsule_GetContext(handle);
    if (!reader)
        PyErr_SetString(PyExc_ValueError, "the file is closed");
    return reader;
}

static PyObject *read_file(PyObject *handle, PyObject *args)
{
    const achar_reader *reader = reader_of(handle);
    Py_ssize_t number;
    unsigned long long offset;
    Py_buffer room;
    if (!reader || !PyArg_ParseTuple(args, "nKw*:read", &number, &offset, &room))
        return NULL;
    const achar_input *input = &(number ? reader->shards[number - 1] : reader)->input;
    achar_error err;
    PyThreadState *thread = PyEval_SaveThread();
    achar_status status = achar_input_read(input, offset, room.buf, (size_t)room.len, &err);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&room);
    return call_finish(status, &err, NULL, READING) < 0 ? NULL : Py_NewRef(Py_None);
}

static achar_status add_shard(achar_reader *reader, const char *name, achar_error *err)
{
    if (reader->shard_count == ACHAR_LIMIT_SHARDS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "it names too many other files; the limit is %u", ACHAR_LIMIT_SHARDS);
    if (!reader->shards && !(reader->shards = achar_arena_array(
                                 &reader->table.arena, ACHAR_LIMIT_SHARDS, sizeof(achar_reader *))))
        return achar_fail_memory(err);
    return achar_reader_add_shard(reader, name, ACHAR_NAMED_BYTES, err);
}

static PyObject *add_file(PyObject *handle, PyObject *name)
{
    achar_reader *reader = reader_of(handle);
    PyObject *path;
    if (!reader || !PyUnicode_FSConverter(name, (void *)&path))
        return NULL;
    achar_error err;
    achar_status status = add_shard(reader, PyBytes_AS_STRING(path), &err);
    Py_DECREF(path);
    if (call_finish(status, &err, NULL, READING) < 0)
        return NULL;
    size_t number = reader->shard_count;
    return Py_BuildValue("nK", (Py_ssize_t)number,
                         (unsigned long long)reader->shards[number - 1]->input.size);
}

static PyMethodDef read_method = {"read", read_file, METH_VARARGS, NULL};
static PyMethodDef add_method = {"add", add_file, METH_O, NULL};

/* Tensors. */

static achar_status decode(void *context, uint64_t offset, void *dst, size_t size, achar_error *err)
{
    const decoder *self = context;
    Py_buffer bytes;
    PyGILState_STATE gil = PyGILState_Ensure();
    achar_status status = ACHAR_OK;
    for (size_t done = 0; status == ACHAR_OK && done < size;) {
        PyObject *rest = PyErr_Occurred() ? NULL
                                          : PyObject_CallMethod(self->session->contents, "read",
                                                                "nK", (Py_ssize_t)self->row,
                                                                (unsigned long long)offset + done);
        if (rest && PyObject_GetBuffer(rest, &bytes, PyBUF_SIMPLE) == 0) {
            size_t step = achar_min((size_t)bytes.len, size - done);
            memcpy((char *)dst + done, bytes.buf, step);
            done += step;
            PyBuffer_Release(&bytes);
        } else {
            status = take_exception(err);
        }
        Py_XDECREF(rest);
    }
    PyGILState_Release(gil);
    return status;
}

static const char *keep(achar_table *table, const char *text)
{
    return achar_arena_text(&table->arena, text, strlen(text));
}

/* Gives the last entry a member of its own. */
static achar_status add_member(achar_reader *reader, bool is_checked, achar_error *err)
{
    achar_table *table = &reader->table;
    achar_entry *entry = &table->entries[table->entry_count - 1];
    achar_member *member = achar_table_add_member(table);
    decoder *made = achar_arena_array(&table->arena, 1, sizeof *made);
    if (!member || !made)
        return achar_fail_memory(err);
    uint64_t size = achar_view_nbytes(&entry->view);
    *made =
        (decoder){.input = {.size = size, .fd = -1, .callback = {.read = decode, .context = made}},
                  .session = reader->state,
                  .row = table->entry_count - 1};
    *member = (achar_member){.name = entry->name,
                             .stored_size = size,
                             .size = size,
                             .assembled = &made->input,
                             .lacks_checks = !is_checked};
    entry->member = table->member_count - 1;
    return ACHAR_OK;
}

static achar_status add_row(achar_reader *reader, PyObject *row, achar_error *err)
{
    achar_table *table = &reader->table;
    const char *name, *descr, *stored_as;
    PyObject *sizes;
    Py_ssize_t first;
    int is_checked;
    if (!PyArg_ParseTuple(row, "ssO!zpn", &name, &descr, &PyTuple_Type, &sizes, &stored_as,
                          &is_checked, &first))
        return take_exception(err);
    size_t ndim = (size_t)PyTuple_GET_SIZE(sizes);
    uint64_t *shape = achar_arena_array(&table->arena, ndim, sizeof *shape);
    achar_entry *entry = achar_table_add_entry(table);
    if (!shape || !entry || !(entry->name = keep(table, name)) ||
        (stored_as && !(entry->stored_as = keep(table, stored_as))))
        return achar_fail_memory(err);
    for (size_t i = 0; i < ndim; i++)
        shape[i] = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(sizes, (Py_ssize_t)i));
    entry->view = (achar_view){.ndim = ndim, .shape = shape};
    achar_status status =
        achar_dtype_from_descr(&entry->view.dtype, &table->arena, descr, strlen(descr), NULL, err);
    if (achar_error_in(status, "tensor", name, err) == ACHAR_OK)
        status = achar_entry_make_dense(entry, &table->arena, false, NULL, err);
    if (status == ACHAR_OK && entry == &table->entries[first])
        return add_member(reader, is_checked, err);
    entry->member = table->entries[first].member;
    return status;
}

static achar_status add_contents(achar_reader *reader, PyObject *contents, achar_error *err)
{
    PyObject *rows;
    achar_text metadata;
    PyObject *listing = PyObject_CallMethod(contents, "listing", NULL);
    achar_status status = ACHAR_OK;
    if (!listing || !PyArg_ParseTuple(listing, "O!s", &PyList_Type, &rows, &metadata.data)) {
        Py_XDECREF(listing);
        return take_exception(err);
    }
    reader->metadata = (achar_text){keep(&reader->table, metadata.data), strlen(metadata.data)};
    if (!reader->metadata.data)
        status = achar_fail_memory(err);
    /* Python checks a ZIP's own members. */
    reader->table.member_count = 0;
    achar_map_free(&reader->member_names);
    for (Py_ssize_t i = 0; status == ACHAR_OK && i < PyList_GET_SIZE(rows); i++)
        status = add_row(reader, PyList_GET_ITEM(rows, i), err);
    Py_DECREF(listing);
    return status;
}

static void end_session(void *state)
{
    session *self = state;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *pending = PyErr_GetRaisedException();
    if (self->contents)
        Py_XDECREF(PyObject_CallMethod(self->contents, "close", NULL));
    PyErr_Clear(); /* Nothing was written, so a failure to close loses nothing. */
    (void)PyCapsule_SetContext(self->handle, NULL);
    Py_XDECREF(self->contents);
    Py_DECREF(self->handle);
    if (pending)
        PyErr_SetRaisedException(pending);
    PyGILState_Release(gil);
}

/* For repair. Only reading a tensor shows whether it is damaged. */
static achar_status mark_unreadable(achar_reader *reader, achar_error *err)
{
    achar_verdict verdict;
    achar_status status = achar_reader_verify(reader, &verdict, NULL, err);
    for (size_t i = 0; status == ACHAR_OK && i < reader->table.entry_count; i++)
        if (verdict.faults[reader->table.entries[i].member])
            reader->table.entries[i].member = ACHAR_NONE;
    achar_verdict_free(&verdict);
    return status;
}

/* Makes the reader read `input` in place of its own. Takes over `input`, also on failure. */
static achar_status replace_input(achar_reader *reader, achar_input input, achar_error *err)
{
    achar_reader *inner;
    achar_status status = achar_reader_new(&inner, input, NULL, err);
    if (status == ACHAR_OK) {
        reader->packed_size = reader->input.size;
        inner->input = reader->input;
        reader->input = input;
        reader->is_zip = inner->is_zip;
        memcpy(reader->head, inner->head, sizeof reader->head);
    }
    achar_reader_close(inner);
    if (status == ACHAR_OK && reader->is_zip) /* A repair would stop here too. */
        status = achar_error_past_repair(
            achar_zip_read_directory(&reader->input, &reader->table, &reader->directory, err), err);
    reader->trailing = reader->directory.outside;
    if (status == ACHAR_OK)
        status = achar_reader_recognize(reader, err);
    if (status == ACHAR_OK && reader->format->is_index) /* It could name itself as a shard. */
        return achar_fail(err, ACHAR_E_UNSUPPORTED, 0,
                          "it is a compressed index; decompress it first");
    return status == ACHAR_OK ? reader->format->read_index(reader, err) : status;
}

/* Fills the table, or else sets `*unpacked` to a file that stands for this one. */
static achar_status ask_python(achar_reader *reader, achar_input *unpacked, achar_error *err)
{
    session *self = achar_arena_array(&reader->table.arena, 1, sizeof *self);
    if (!self || !(self->handle = PyCapsule_New(reader, NULL, NULL))) {
        PyErr_Clear();
        return achar_fail_memory(err);
    }
    (void)PyCapsule_SetContext(self->handle, reader);
    reader->state = self;
    reader->free_state = end_session;
    PyObject *open = PyImport_ImportModuleAttrString("achar._formats", "open_file");
    PyObject *answer =
        open ? PyObject_CallFunction(open, "syKNNN", reader->format->name, reader->path,
                                     (unsigned long long)reader->input.size,
                                     PyBool_FromLong(reader->salvaging),
                                     PyCFunction_New(&read_method, self->handle),
                                     PyCFunction_New(&add_method, self->handle))
             : NULL;
    Py_XDECREF(open);
    if (!answer)
        return take_exception(err);
    if (!PyTuple_Check(answer))
        return add_contents(reader, self->contents = answer, err);
    unsigned long long size = 0;
    bool parsed = PyArg_ParseTuple(answer, "iK", &unpacked->fd, &size);
    Py_DECREF(answer);
    unpacked->size = size;
    end_session(self);
    reader->state = NULL;
    reader->free_state = NULL;
    return parsed ? ACHAR_OK : take_exception(err);
}

static achar_status read_in_python(achar_reader *reader, const char *Py_UNUSED(what),
                                   achar_error *err)
{
    achar_input unpacked = {.fd = -1};
    PyGILState_STATE gil = PyGILState_Ensure();
    achar_status status = ask_python(reader, &unpacked, err);
    PyGILState_Release(gil);
    if (status == ACHAR_OK && unpacked.fd >= 0)
        return replace_input(reader, unpacked, err);
    return status == ACHAR_OK && reader->salvaging ? mark_unreadable(reader, err) : status;
}

int add_delegate(PyObject *module)
{
    achar_delegate = read_in_python;
    PyObject *limits =
        Py_BuildValue("{sKsKsKsKsK}", "tensors", (unsigned long long)ACHAR_LIMIT_TENSORS, "header",
                      (unsigned long long)ACHAR_LIMIT_SAFETENSORS_HEADER, "depth",
                      (unsigned long long)ACHAR_LIMIT_JSON_DEPTH, "expansion",
                      (unsigned long long)ACHAR_LIMIT_EXPANSION, "expansion_floor",
                      (unsigned long long)ACHAR_LIMIT_EXPANSION_FLOOR);
    int outcome = limits ? PyModule_AddObjectRef(module, "LIMITS", limits) : -1;
    Py_XDECREF(limits);
    return outcome;
}
