/* Formats object paths for error messages. */
#include "trail.h"

#define STEPS_SHOWN_AT_EACH_END 24

/* A key is shown only if its repr runs no user code. */
static bool is_simple_key(PyObject *key)
{
    int overflow = 0;
    if (PyLong_CheckExact(key))
        (void)PyLong_AsLongLongAndOverflow(key, &overflow);
    return PyUnicode_CheckExact(key) || PyBytes_CheckExact(key) || PyFloat_CheckExact(key) ||
           PyBool_Check(key) || key == Py_None || (PyLong_CheckExact(key) && !overflow);
}

static PyObject *step_text(step how)
{
    switch (how.form) {
    case STEP_ATTRIBUTE:
        if (PyUnicode_Check(how.key))
            return PyUnicode_FromFormat(".%.200U", how.key);
        /* fall through */
    case STEP_ITEM:
        if (is_simple_key(how.key))
            return PyUnicode_FromFormat("[%.200R]", how.key);
        return PyUnicode_FromFormat(".<values>[%zd]", how.position);
    case STEP_INDEX:
        return PyUnicode_FromFormat("[%zd]", how.position);
    case STEP_ARGUMENT:
        return PyUnicode_FromFormat(".<args>[%zd]", how.position);
    case STEP_STATE:
        return PyUnicode_FromFormat(".<state>[%zd]", how.position);
    case STEP_MEMBER:
        return PyUnicode_FromFormat(".<members>[%zd]", how.position);
    case STEP_KEY:
        return PyUnicode_FromFormat(".<keys>[%zd]", how.position);
    case STEP_CLASS:
        return PyUnicode_FromString(".<class>");
    case STEP_SILENT:
        break;
    }
    return PyUnicode_FromString("");
}

PyObject *path_text(size_t count, step (*step_at)(const void *context, size_t index),
                    const void *context)
{
    size_t visible = 0;
    for (size_t i = 0; i < count; i++)
        visible += step_at(context, i).form != STEP_SILENT;

    PyObject *path = PyUnicode_FromString("obj");
    for (size_t i = 0, seen = 0; path && i < count; i++) {
        step how = step_at(context, i);
        if (how.form == STEP_SILENT)
            continue;
        if (seen < STEPS_SHOWN_AT_EACH_END || visible - seen <= STEPS_SHOWN_AT_EACH_END)
            PyUnicode_AppendAndDel(&path, step_text(how));
        else if (seen == STEPS_SHOWN_AT_EACH_END)
            PyUnicode_AppendAndDel(&path,
                                   PyUnicode_FromFormat(".<%zu more steps>", visible - 2 * seen));
        seen++;
    }
    return path;
}
