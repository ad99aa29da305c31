/* Supports calling the library without the GIL: wraps Python callbacks, and raises its errors. A
 * callback that raises stops the library with ACHAR_E_CANCELLED, and its exception stays set on the
 * calling thread until call_finish. */
#ifndef ACHAR_EXT_ARCHIVE_CALL_H
#define ACHAR_EXT_ARCHIVE_CALL_H

#include "common/compat.h"

#include "io/output.h"
#include "tensor/view.h"

/* Makes `progress` run signal handlers and the borrowed `report(done, total)`, unless None. */
void progress_init(achar_progress *progress, PyObject *report, uint64_t total);

typedef enum direction {
    READING,
    WRITING,
} direction;

/* Returns 0, or -1 with an exception that names `label` (if not NULL). Needs the GIL. */
int call_finish(achar_status status, const achar_error *err, PyObject *label, direction way);

/* Returns a source that calls the borrowed `read(offset, size)`. It is remote if `read` has an
 * attribute `is_remote`. On the library's own threads, an exception becomes ACHAR_E_IO. */
achar_source source_over(PyObject *read);

typedef struct destination {
    PyObject *path; /* bytes, which the caller releases; NULL if the sink is to be used */
    achar_sink sink;
} destination;

/* `target` is a path, or a borrowed tuple of `write(data)` and either `patch(offset, data)` or
 * None. */
int destination_from_python(destination *to, PyObject *target);

#endif
