/* Shows the session those strings that could hold a credential, so that it can replace them. */
#include "walk.h"

/* A credential has no spaces, so most text needs no call into Python. */
static bool has_long_word(int kind, const void *data, Py_ssize_t length, Py_ssize_t shortest)
{
    for (Py_ssize_t i = 0, word = 0; i < length; i++) {
        Py_UCS4 character = PyUnicode_READ(kind, data, i);
        word = character > ' ' && character <= '~' ? word + 1 : 0;
        if (word >= shortest)
            return true;
    }
    return false;
}

bool needs_screening(const walker *w, PyObject *text)
{
    if (!w->screens_data && !(w->frames.count && top_frame(w)->in_code))
        return false;
    if (PyBytes_CheckExact(text))
        return has_long_word(PyUnicode_1BYTE_KIND, PyBytes_AS_STRING(text), PyBytes_GET_SIZE(text),
                             w->shortest_secret);
    return PyUnicode_CheckExact(text) &&
           has_long_word(PyUnicode_KIND(text), PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text),
                         w->shortest_secret);
}

outcome screen_text(walker *w, PyObject *text)
{
    PyObject *answer = before_python(w) < 0 ? NULL : PyObject_CallOneArg(w->screen, text);
    outcome result = answer == Py_None ? DONE : FAILED;
    if (!answer)
        (void)push_frame(w, FRAME_ALIAS, text, MET_OFTEN); /* so that the path ends at `text` */
    else if (answer != Py_None)
        result = push_alias(w, FRAME_ALIAS, text, answer);
    Py_XDECREF(answer);
    return result;
}
