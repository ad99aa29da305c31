/* The Reader type: an open checkpoint of any format. */
#ifndef ACHAR_EXT_ARCHIVE_READER_TYPE_H
#define ACHAR_EXT_ARCHIVE_READER_TYPE_H

#include "module.h"

#include "read/reader.h"

typedef struct Reader {
    PyObject ob_base;
    achar_reader *file;
    PyObject *label;
    PyObject *open_beside; /* or None */
    PyObject *lenders;     /* a list of the functions and the memory that the files are read from */

    /* A close takes effect once no method, on any thread, is using the file. */
    size_t users;
    bool closed;
} Reader;

extern PyType_Spec reader_spec;

/* Converts an index below `count`. Returns ACHAR_NONE with an exception otherwise. */
size_t index_from_python(PyObject *index, size_t count);

/* The methods that other files define. Each runs while the file is held open. */
PyObject *reader_check(Reader *self, PyObject *args);
PyObject *reader_fill(Reader *self, PyObject *args);
PyObject *reader_load(Reader *self, PyObject *args);
PyObject *reader_members(Reader *self, PyObject *args);
PyObject *reader_relay(Reader *self, PyObject *args);
PyObject *reader_stored_size(Reader *self, PyObject *index);
PyObject *reader_values(Reader *self, PyObject *args);
PyObject *reader_verify(Reader *self, PyObject *report);

#endif
