/* Calling the library without the GIL: its callbacks into Python, and its errors as exceptions.
 *
 * A callback that raises stops the library with ACHAR_E_CANCELLED. Its exception waits in the
 * calling thread's state until call_finish. */
#ifndef ACHAR_EXT_ARCHIVE_CALL_H
#define ACHAR_EXT_ARCHIVE_CALL_H

#include "common/compat.h"

#include "io/output.h"
#include "tensor/view.h"

/* Runs signal handlers and calls `report(done, total)`, which is borrowed; nothing if it is None.
 */
void progress_init(achar_progress *progress, PyObject *report, uint64_t total);

typedef enum direction {
    READING,
    WRITING,
} direction;

/* With the GIL. Returns 0, or -1 with an exception for the file that `label` names, if any. */
int call_finish(achar_status status, const achar_error *err, PyObject *label, direction way);

/* Asks the borrowed `read(offset, size)` for buffers, on the calling thread alone. */
achar_source source_over(PyObject *read);

/* The same for any thread. The first exception goes to `failure`, for its owner to raise. */
typedef struct shared_source {
    achar_source source;
    PyObject *read;
    PyObject *failure;
} shared_source;

void shared_source_init(shared_source *shared, PyObject *read);

typedef struct destination {
    PyObject *path; /* bytes, which the caller releases; NULL if the sink is to be used */
    achar_sink sink;
} destination;

/* `target` is a path, or a borrowed tuple of `write(data)` and either `patch(offset, data)` or
 * None. */
int destination_from_python(destination *to, PyObject *target);

#endif
