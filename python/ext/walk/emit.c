#include "emit.h"

/* The opcodes for one kind of payload, by the width of its length; 0 where there is none. */
typedef struct {
    int one_byte, four_bytes, eight_bytes;
} sized_opcodes;

static int write_directly(walker *w, PyObject *owner, const void *data, size_t size)
{
    PyObject *payload =
        owner ? Py_NewRef(owner) : PyBytes_FromStringAndSize(data, (Py_ssize_t)size);
    if (!payload)
        return -1;
    PyObject *result = flush_output(w) < 0 ? NULL : PyObject_CallOneArg(w->write, payload);
    Py_DECREF(payload);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* `owner`, unless NULL, exposes exactly these bytes as a buffer. */
static int emit_sized(walker *w, sized_opcodes opcodes, PyObject *owner, const void *data,
                      size_t size)
{
    size_t width = opcodes.one_byte && size < 256             ? 1
                   : opcodes.four_bytes && size <= UINT32_MAX ? 4
                                                              : 8;
    int opcode = width == 1   ? opcodes.one_byte
                 : width == 4 ? opcodes.four_bytes
                              : opcodes.eight_bytes;
    if (!opcode || (width == 8 && w->protocol < 4)) {
        PyErr_Format(PyExc_OverflowError, "%zu bytes are too many for protocol %d", size,
                     w->protocol);
        return -1;
    }
    char header[9] = {(char)opcode};
    for (size_t i = 0; i < 8; i++)
        header[1 + i] = (char)((uint64_t)size >> (8 * i));

    if (size < FRAME_TARGET) {
        char *at = output_claim(&w->out, 1 + width + size);
        if (!at)
            return -1;
        for (size_t i = 0; i <= width; i++)
            at[i] = header[i];
        memcpy(at + 1 + width, data, size);
        return 0;
    }
    if (output_append_unframed(&w->out, header, 1 + width) < 0)
        return -1;
    if (w->write && w->held_from < 0)
        return write_directly(w, owner, data, size);
    w->out.due = true;
    return output_append_unframed(&w->out, data, size);
}

int emit_wide_int(walker *w, PyObject *number)
{
    static const sized_opcodes opcodes = {ACHAR_OP_LONG1, ACHAR_OP_LONG4, 0};
    unsigned char small[8];
    unsigned char *bytes = small;
    size_t size = sizeof small;
    int overflow, status = -1;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (!overflow) {
        for (size_t i = 0; i < size; i++)
            small[i] = (unsigned char)((uint64_t)value >> (8 * i));
    } else {
        size = (size_t)_PyLong_NumBits(number) / 8 + 1;
        if (!(bytes = PyMem_Malloc(size))) {
            PyErr_NoMemory();
            return -1;
        }
        if (long_as_little_endian(number, bytes, size) < 0)
            goto done;
    }
    /* Drop trailing bytes that only repeat the sign. */
    while (size > 1 && bytes[size - 1] == (bytes[size - 2] & 0x80 ? 0xFF : 0x00))
        size--;
    status = emit_sized(w, opcodes, NULL, bytes, size);
done:
    if (bytes != small)
        PyMem_Free(bytes);
    return status;
}

int emit_str(walker *w, PyObject *text)
{
    sized_opcodes opcodes = {w->protocol >= 4 ? ACHAR_OP_SHORT_BINUNICODE : 0, ACHAR_OP_BINUNICODE,
                             ACHAR_OP_BINUNICODE8};
    if (PyUnicode_IS_COMPACT_ASCII(text))
        return emit_sized(w, opcodes, NULL, PyUnicode_DATA(text),
                          (size_t)PyUnicode_GET_LENGTH(text));
    /* PyUnicode_AsUTF8AndSize would pin a copy to the string. */
    PyObject *encoded = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
    if (!encoded)
        return -1;
    int status = emit_sized(w, opcodes, encoded, PyBytes_AS_STRING(encoded),
                            (size_t)PyBytes_GET_SIZE(encoded));
    Py_DECREF(encoded);
    return status;
}

/* The GLOBAL opcode of protocols 2 and 3. */
static int emit_global_lines(walker *w, const char *module, const char *name)
{
    if (strchr(module, '\n') || strchr(name, '\n')) {
        PyErr_Format(w->state->save_error, "protocol %d cannot hold a name with a line break",
                     w->protocol);
        return -1;
    }
    char *at = output_claim(&w->out, strlen(module) + strlen(name) + 3);
    if (!at)
        return -1;
    *at++ = ACHAR_OP_GLOBAL;
    at = stpcpy(at, module);
    *at++ = '\n';
    *stpcpy(at, name) = '\n';
    return 0;
}

int emit_bytes(walker *w, PyObject *owner, const void *data, size_t size)
{
    static const sized_opcodes opcodes = {ACHAR_OP_SHORT_BINBYTES, ACHAR_OP_BINBYTES,
                                          ACHAR_OP_BINBYTES8};
    if (w->protocol >= 3)
        return emit_sized(w, opcodes, owner, data, size);

    static const sized_opcodes text_opcodes = {0, ACHAR_OP_BINUNICODE, 0};
    PyObject *text = PyUnicode_DecodeLatin1(data, (Py_ssize_t)size, NULL);
    bool failed = !text || emit_global_lines(w, "_codecs", "encode") < 0 || emit_str(w, text) < 0 ||
                  emit_sized(w, text_opcodes, NULL, "latin1", strlen("latin1")) < 0;
    Py_XDECREF(text);
    return failed ? -1 : emit_call_of_two(w);
}

int emit_bytearray(walker *w, PyObject *owner, const void *data, size_t size)
{
    return emit_sized(w, (sized_opcodes){0, 0, ACHAR_OP_BYTEARRAY8}, owner, data, size);
}

/* Before protocol 4 a global is a top-level name, so the rest of a dotted one takes getattr. */
static int emit_old_global(walker *w, const global_term *global)
{
    int status = -1;
    PyObject *parts = PyObject_CallMethod(global->qualname, "split", "s", ".");
    if (!parts)
        return -1;
    const char *module = PyUnicode_AsUTF8(global->module);
    const char *first = module ? PyUnicode_AsUTF8(PyList_GET_ITEM(parts, 0)) : NULL;
    if (!first)
        goto done;
    for (Py_ssize_t i = 1; i < PyList_GET_SIZE(parts); i++)
        if (emit_global_lines(w, "builtins", "getattr") < 0)
            goto done;
    if (emit_global_lines(w, module, first) < 0)
        goto done;
    for (Py_ssize_t i = 1; i < PyList_GET_SIZE(parts); i++)
        if (emit_str(w, PyList_GET_ITEM(parts, i)) < 0 || emit_call_of_two(w) < 0)
            goto done;
    status = 0;
done:
    Py_DECREF(parts);
    return status;
}

static int emit_name(walker *w, const global_term *global)
{
    if (w->protocol < 4)
        return emit_old_global(w, global);
    if (emit_str(w, global->module) < 0 || emit_str(w, global->qualname) < 0)
        return -1;
    return emit(w, ACHAR_OP_STACK_GLOBAL);
}

int emit_global(walker *w, const global_term *global)
{
    if (PyList_Append(w->globals, (PyObject *)global) < 0)
        return -1;
    if (!w->alias_of)
        return emit_name(w, global);
    PyObject *alias =
        before_python(w) < 0 ? NULL : PyObject_CallOneArg(w->alias_of, (PyObject *)global);
    int status = -1;
    if (alias && Py_IS_TYPE(alias, w->state->global_type))
        status = emit_name(w, (const global_term *)alias);
    else if (alias)
        PyErr_SetString(PyExc_TypeError, "alias_of must return a Global");
    Py_XDECREF(alias);
    return status;
}
