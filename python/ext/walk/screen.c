/* Shows the session those strings that could hold a credential, so that it can replace them. */
#include "walk.h"

#include <string.h>

enum {
    MARKER_LENGTH = 4
};

/* Bit i of `allows[k][c]` is set if marker i, counted modulo 64, can have `c` as its k-th byte. */
struct marker_table {
    uint64_t allows[MARKER_LENGTH][256];
};

/* The markers are asked for only when a string needs them, since most saves hold no code. */
static int read_markers(walker *w)
{
    PyObject *markers =
        before_python(w) < 0 ? NULL : PyObject_CallMethod(w->screen, "markers", NULL);
    if (!markers)
        return -1;
    struct marker_table *table = w->markers = PyMem_Calloc(1, sizeof *table);
    if (!table)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; table && i < PyList_Size(markers); i++) {
        const char *marker = PyBytes_AsString(PyList_GET_ITEM(markers, i));
        for (size_t k = 0; marker && k < MARKER_LENGTH; k++)
            for (int c = 0; c < 256; c++)
                if (k >= strlen(marker) || c == (unsigned char)marker[k])
                    table->allows[k][c] |= UINT64_C(1) << i % 64;
    }
    Py_DECREF(markers);
    return table && !PyErr_Occurred() ? 0 : -1;
}

static bool has_marker(const struct marker_table *table, PyObject *text)
{
    bool is_bytes = PyBytes_CheckExact(text);
    int kind = is_bytes ? PyUnicode_1BYTE_KIND : (int)PyUnicode_KIND(text);
    const void *data = is_bytes ? PyBytes_AS_STRING(text) : PyUnicode_DATA(text);
    Py_ssize_t length = is_bytes ? PyBytes_GET_SIZE(text) : PyUnicode_GET_LENGTH(text);
    /* The markers whose first one, two and three bytes end at the previous character. */
    uint64_t one = 0, two = 0, three = 0;
    for (Py_ssize_t i = 0; i < length; i++) {
        uint8_t c = (uint8_t)PyUnicode_READ(kind, data, i);
        if (three & table->allows[3][c])
            return true;
        three = two & table->allows[2][c];
        two = one & table->allows[1][c];
        one = table->allows[0][c];
    }
    return false;
}

outcome screen_text(walker *w, PyObject *text)
{
    if (!w->markers && read_markers(w) < 0)
        return FAILED;
    if (!has_marker(w->markers, text))
        return DONE;
    PyObject *in_code = w->frames.count && top_frame(w)->in_code ? Py_True : Py_False;
    PyObject *answer =
        before_python(w) < 0 ? NULL : PyObject_CallFunctionObjArgs(w->screen, text, in_code, NULL);
    outcome result = answer == Py_None ? DONE : FAILED;
    if (!answer)
        (void)push_frame(w, FRAME_ALIAS, text, MET_OFTEN); /* so that the path ends at `text` */
    else if (answer != Py_None)
        result = push_alias(w, FRAME_ALIAS, text, answer);
    Py_XDECREF(answer);
    return result;
}
