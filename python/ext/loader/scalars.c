/* Makes numbers and strings from the operands of opcodes. */
#include "machine.h"

enum {
    SHORT_TEXT = 64,
    PIECE = 8 << 20,
};

static bool is_ascii(const uint8_t *data, size_t size)
{
    uint8_t bits = 0;
    for (size_t i = 0; i < size; i++)
        bits |= data[i];
    return bits < 0x80;
}

PyObject *scalar_text(const uint8_t *data, size_t size)
{
    /* The decoder is quicker on long text, and shares the strings of one character. */
    if (size < 2 || size > SHORT_TEXT || !is_ascii(data, size))
        return PyUnicode_DecodeUTF8((const char *)data, (Py_ssize_t)size, "surrogatepass");
    PyObject *text = PyUnicode_New((Py_ssize_t)size, 127);
    if (text)
        memcpy(PyUnicode_1BYTE_DATA(text), data, size);
    return text;
}

/* Makes bytes or a bytearray, in pieces so that the stream is released as the copy grows. */
PyObject *scalar_large_bytes(machine *m, const achar_op *op)
{
    bool is_array = op->code == ACHAR_OP_BYTEARRAY8;
    PyObject *copy = is_array ? PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)op->size)
                              : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)op->size);
    if (!copy)
        return NULL;
    char *data = is_array ? PyByteArray_AS_STRING(copy) : PyBytes_AS_STRING(copy);
    for (size_t done = 0; done < op->size; done += PIECE) {
        size_t size = Py_MIN(op->size - done, PIECE);
        memcpy(data + done, op->data + done, size);
        machine_release_stream(m, op->data + done + size);
    }
    return copy;
}

PyObject *scalar_binary_integer(const achar_op *op)
{
#if PY_VERSION_HEX >= 0x030D0000
    return PyLong_FromNativeBytes(op->data, op->size, Py_ASNATIVEBYTES_LITTLE_ENDIAN);
#else
    return _PyLong_FromByteArray(op->data, op->size, 1, 1);
#endif
}

/* Steals `bytes`. */
PyObject *scalar_python2_string(machine *m, PyObject *bytes)
{
    PyObject *value = bytes ? machine_ask(m, decode, bytes) : NULL;
    Py_XDECREF(bytes);
    return value;
}

static PyObject *parsed(PyTypeObject *type, const char *line, size_t size)
{
    return PyObject_CallFunction((PyObject *)type, "y#", line, (Py_ssize_t)size);
}

static PyObject *quoted_string(machine *m, const char *line, size_t size)
{
    if (size < 2 || line[0] != line[size - 1] || (line[0] != '\'' && line[0] != '"')) {
        machine_malformed(m, "the operand of STRING is not quoted");
        return NULL;
    }
    PyObject *bytes = PyBytes_DecodeEscape(line + 1, (Py_ssize_t)size - 2, NULL, 0, NULL);
    return scalar_python2_string(m, bytes);
}

/* Parses the text operands of protocol 0. */
PyObject *scalar_from_line(machine *m, const achar_op *op)
{
    const char *line = (const char *)op->data;
    size_t size = op->size;
    switch (op->code) {
    case ACHAR_OP_INT:
        if (size == 2 && line[0] == '0' && (line[1] == '0' || line[1] == '1'))
            return PyBool_FromLong(line[1] == '1');
        return parsed(&PyLong_Type, line, size);
    case ACHAR_OP_LONG:
        return parsed(&PyLong_Type, line, size - (size > 0 && line[size - 1] == 'L'));
    case ACHAR_OP_FLOAT:
        return parsed(&PyFloat_Type, line, size);
    case ACHAR_OP_STRING:
        return quoted_string(m, line, size);
    case ACHAR_OP_UNICODE:
        return PyUnicode_DecodeRawUnicodeEscape(line, (Py_ssize_t)size, NULL);
    default:
        break;
    }
    PyObject *id = PyUnicode_DecodeASCII(line, (Py_ssize_t)size, NULL);
    if (!id && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        machine_malformed(m, "the operand of PERSID is not ASCII");
    return id;
}
