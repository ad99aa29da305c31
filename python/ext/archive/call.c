#include "call.h"

#include <errno.h>
#include <inttypes.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/utf8.h"

/* The most that one call of a Python function moves, so that its copies stay small. A task of
 * read/read_members.c fits in it. */
#define PIECE_SIZE ((size_t)9 << 20)

/* The GIL is released for copies of at least this size. */
#define LONG_COPY ((size_t)256 << 10)

static bool report_to_python(void *report, uint64_t done, uint64_t total)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = NULL;
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0)
        answer = PyObject_CallFunction(report, "KK", (unsigned long long)done,
                                       (unsigned long long)total);
    bool go_on = answer != NULL;
    Py_XDECREF(answer);
    PyGILState_Release(gil);
    return go_on;
}

void progress_init(achar_progress *progress, PyObject *report, uint64_t total)
{
    *progress = (achar_progress){
        .report = report == Py_None ? NULL : report_to_python, .context = report, .total = total};
}

/* A message may quote a file's names, which must not reach a terminal as control sequences. */
static PyObject *printable(const char *message)
{
    char safe[4 * sizeof((achar_error){0}.message)];
    size_t size = 0;
    for (size_t i = 0, length = strlen(message); i < length;) {
        uint32_t c;
        size_t width = achar_utf8_decode(message + i, length - i, &c);
        if (width && achar_is_unsafe_to_print(c)) {
            size += (size_t)snprintf(safe + size, sizeof safe - size,
                                     c > 0xFF ? "\\u%04" PRIx32 : "\\x%02" PRIx32, c);
            i += width;
        } else {
            safe[size++] = message[i++];
        }
    }
    return PyUnicode_DecodeUTF8(safe, (Py_ssize_t)size, "backslashreplace");
}

static void raise_about(PyObject *class, PyObject *label, PyObject *message)
{
    if (label)
        PyErr_Format(class, "%U: %U", label, message);
    else
        PyErr_SetObject(class, message);
}

static void raise_own(const char *class_name, PyObject *label, PyObject *message)
{
    PyObject *class = PyImport_ImportModuleAttrString("achar._errors", class_name);
    if (class)
        raise_about(class, label, message);
    Py_XDECREF(class);
}

static void raise_system(int number, PyObject *label, PyObject *message)
{
    /* Calling the class picks the subclass for the number. */
    PyObject *error =
        PyObject_CallFunction(PyExc_OSError, "iOO", number, message, label ? label : Py_None);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
}

static void mark_unknown_format(void)
{
    PyObject *error = PyErr_GetRaisedException();
    (void)PyObject_SetAttrString(error, "_is_unknown_format", Py_True);
    PyErr_SetRaisedException(error);
}

int call_finish(achar_status status, const achar_error *err, PyObject *label, direction way)
{
    if (PyErr_Occurred())
        return -1;
    if (status == ACHAR_OK)
        return 0;
    PyObject *message = printable(err->message);
    if (!message)
        return -1;
    if (status == ACHAR_E_IO || status == ACHAR_E_NOT_DURABLE)
        raise_system(err->system_errno ? err->system_errno : EIO, label, message);
    else if (status == ACHAR_E_MEMORY)
        raise_about(PyExc_MemoryError, label, message);
    else if (way == WRITING)
        raise_own(status == ACHAR_E_ARGUMENT ? "ArgumentError" : "SaveError", label, message);
    else
        raise_own(status == ACHAR_E_CORRUPT ? "CorruptError" : "LoadError", label, message);
    if (status == ACHAR_E_FORMAT)
        mark_unknown_format();
    Py_DECREF(message);
    return -1;
}

static achar_status stopped(achar_error *err)
{
    return achar_fail(err, ACHAR_E_CANCELLED, ACHAR_NO_OFFSET, "stopped by an exception");
}

static achar_status read_piece(PyObject *read, uint64_t offset, void *dst, size_t size,
                               achar_error *err)
{
    if (PyErr_Occurred())
        return stopped(err);
    PyObject *piece =
        PyObject_CallFunction(read, "Kn", (unsigned long long)offset, (Py_ssize_t)size);
    Py_buffer buffer;
    if (!piece || PyObject_GetBuffer(piece, &buffer, PyBUF_SIMPLE) < 0) {
        Py_XDECREF(piece);
        return stopped(err);
    }
    size_t given = (size_t)buffer.len;
    if (given == size) {
        PyThreadState *thread = size >= LONG_COPY ? PyEval_SaveThread() : NULL;
        memcpy(dst, buffer.buf, size);
        if (thread)
            PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&buffer);
    Py_DECREF(piece);
    if (given != size)
        return achar_fail(err, ACHAR_E_CORRUPT, offset,
                          "reading %zu bytes at %" PRIu64 " gave %zu; the file was cut or changed",
                          size, offset, given);
    return ACHAR_OK;
}

static achar_status read_from_python(void *read, uint64_t offset, void *dst, size_t size,
                                     achar_error *err)
{
    achar_status status = ACHAR_OK;
    PyGILState_STATE gil = PyGILState_Ensure();
    for (size_t done = 0; done < size && status == ACHAR_OK; done += PIECE_SIZE)
        status = read_piece(read, offset + done, (char *)dst + done,
                            achar_min(size - done, PIECE_SIZE), err);
    PyGILState_Release(gil);
    return status;
}

/* Clears the pending exception, and describes it as a failed system call. */
static achar_status take_exception(achar_error *err)
{
    PyObject *error = PyErr_GetRaisedException();
    const PyOSErrorObject *system =
        PyErr_GivenExceptionMatches(error, PyExc_OSError) ? (PyOSErrorObject *)error : NULL;
    bool has_errno = system && system->strerror && system->myerrno && PyLong_Check(system->myerrno);
    PyObject *text = has_errno ? PyObject_Str(system->strerror) : PyObject_Repr(error);
    const char *message = text ? PyUnicode_AsUTF8(text) : NULL;
    achar_status status =
        achar_fail(err, ACHAR_E_IO, ACHAR_NO_OFFSET, "%s", message ? message : "a read failed");
    if (has_errno && err)
        err->system_errno = (int)PyLong_AsLong(system->myerrno);
    PyErr_Clear();
    Py_XDECREF(text);
    Py_DECREF(error);
    return status;
}

static achar_status read_file_from_python(void *read, uint64_t offset, void *dst, size_t size,
                                          achar_error *err)
{
    /* On a thread that Python does not know, an exception ends with the release of the GIL. */
    bool has_caller = PyGILState_GetThisThreadState() != NULL;
    PyGILState_STATE gil = PyGILState_Ensure();
    achar_status status = read_from_python(read, offset, dst, size, err);
    if (!has_caller && PyErr_Occurred())
        status = take_exception(err);
    PyGILState_Release(gil);
    return status;
}

achar_source source_over(PyObject *read)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    bool is_remote = PyObject_HasAttrString(read, "is_remote");
    PyGILState_Release(gil);
    return (achar_source){.read = read_file_from_python, .context = read, .is_remote = is_remote};
}

/* The functions get copies, since a file object may keep what it is given. */
static achar_status send(PyObject *function, uint64_t offset, const char *bytes, size_t size,
                         achar_error *err)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    for (size_t done = 0; done < size && !PyErr_Occurred(); done += PIECE_SIZE) {
        Py_ssize_t length = (Py_ssize_t)achar_min(size - done, PIECE_SIZE);
        Py_XDECREF(offset == ACHAR_NO_OFFSET
                       ? PyObject_CallFunction(function, "y#", bytes + done, length)
                       : PyObject_CallFunction(function, "Ky#", (unsigned long long)offset + done,
                                               bytes + done, length));
    }
    achar_status status = PyErr_Occurred() ? stopped(err) : ACHAR_OK;
    PyGILState_Release(gil);
    return status;
}

static achar_status write_to_python(void *functions, const void *bytes, size_t size,
                                    achar_error *err)
{
    return send(PyTuple_GET_ITEM(functions, 0), ACHAR_NO_OFFSET, bytes, size, err);
}

static achar_status patch_in_python(void *functions, uint64_t offset, const void *bytes,
                                    size_t size, achar_error *err)
{
    return send(PyTuple_GET_ITEM(functions, 1), offset, bytes, size, err);
}

int destination_from_python(destination *to, PyObject *target)
{
    *to = (destination){0};
    if (!PyTuple_Check(target) || PyTuple_GET_SIZE(target) != 2)
        return PyUnicode_FSConverter(target, (void *)&to->path) ? 0 : -1;
    to->sink =
        (achar_sink){.write = write_to_python,
                     .patch = PyTuple_GET_ITEM(target, 1) == Py_None ? NULL : patch_in_python,
                     .context = target};
    return 0;
}
