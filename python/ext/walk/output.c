#include "output.h"

#include "syntax/pickle/opcodes.h"

#define FRAME_HEADER 9
#define FRAME_MINIMUM 4 /* anything shorter is not worth a header */
#define FIRST_CAPACITY 2048

static int reserve(output *out, size_t size)
{
    size_t used = (size_t)output_size(out), capacity = (size_t)PyBytes_GET_SIZE(out->bytes);
    if (capacity - used >= size)
        return 0;
    if (size > PY_SSIZE_T_MAX / 4 - used) {
        PyErr_NoMemory();
        return -1;
    }
    size_t wanted = Py_MAX(used + size + FIRST_CAPACITY, capacity * 2);
    if (_PyBytes_Resize(&out->bytes, (Py_ssize_t)wanted) < 0)
        return -1;
    out->at = out->limit = PyBytes_AS_STRING(out->bytes) + used;
    return 0;
}

int output_start(output *out, int protocol)
{
    *out = (output){
        .bytes = PyBytes_FromStringAndSize(NULL, FIRST_CAPACITY),
        .frame = -1,
        .framed = protocol >= 4,
    };
    if (!out->bytes)
        return -1;
    out->at = PyBytes_AS_STRING(out->bytes);
    const unsigned char start[] = {ACHAR_OP_PROTO, (unsigned char)protocol};
    return output_append_unframed(out, start, sizeof start);
}

int output_make_room(output *out, size_t size)
{
    if (out->frame >= 0 && output_size(out) - out->frame + (Py_ssize_t)size > FRAME_TARGET) {
        output_end_frame(out);
        out->due = true;
    }
    if (reserve(out, FRAME_HEADER + size) < 0)
        return -1;
    if (out->frame < 0) {
        out->frame = output_size(out);
        out->at += out->framed ? FRAME_HEADER : 0;
    }
    out->limit = PyBytes_AS_STRING(out->bytes) +
                 Py_MIN(PyBytes_GET_SIZE(out->bytes), out->frame + FRAME_TARGET);
    return 0;
}

void output_end_frame(output *out)
{
    if (out->frame >= 0 && out->framed) {
        char *header = PyBytes_AS_STRING(out->bytes) + out->frame;
        size_t size = (size_t)(out->at - header) - FRAME_HEADER;
        if (size >= FRAME_MINIMUM) {
            header[0] = (char)ACHAR_OP_FRAME;
            for (int i = 0; i < 8; i++)
                header[1 + i] = (char)((uint64_t)size >> (8 * i));
        } else {
            memmove(header, header + FRAME_HEADER, size);
            out->at -= FRAME_HEADER;
        }
    }
    out->frame = -1;
    out->limit = out->at;
}

int output_append_unframed(output *out, const void *data, size_t size)
{
    output_end_frame(out);
    if (reserve(out, size) < 0)
        return -1;
    memcpy(out->at, data, size);
    out->at += size;
    out->limit = out->at;
    return 0;
}

PyObject *output_take(output *out, Py_ssize_t offset)
{
    char *start = PyBytes_AS_STRING(out->bytes) + offset;
    Py_ssize_t size = (out->frame >= 0 ? out->frame : output_size(out)) - offset;
    PyObject *taken = PyBytes_FromStringAndSize(start, size);
    if (taken) {
        out->taken += (uint64_t)size;
        out->at -= size;
        out->limit -= size;
        out->frame -= out->frame >= 0 ? size : 0;
        memmove(start, start + size, (size_t)(out->at - start));
    }
    return taken;
}

PyObject *output_finish(output *out)
{
    output_end_frame(out);
    Py_ssize_t size = output_size(out);
    PyObject *stream = out->bytes;
    *out = (output){0};
    return _PyBytes_Resize(&stream, size) < 0 ? NULL : stream;
}
