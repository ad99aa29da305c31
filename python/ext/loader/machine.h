/* Declares the unpickler's virtual machine: its stack, marks and memo, and its steps.
 *
 * A step returns false, with an exception set, when it fails. Whatever is then on the stack still
 * belongs to the machine. */
#ifndef ACHAR_LOADER_MACHINE_H
#define ACHAR_LOADER_MACHINE_H

#include "key_budget.h"
#include "module.h"

#include "syntax/pickle/opcodes.h"

enum {
    INTERNED_SLOTS = 64
};

typedef struct machine {
    const module_state *module;
    PyObject *host;    /* resolves names, and handles everything that is not plain data */
    PyObject *tensors; /* a list that persistent ids index, or None */
    size_t stream_size;
    const uint8_t *kept; /* the first byte not yet released; NULL unless the stream is disposable */

    /* NULL unless the load is supervised (see loader.pyi). Both are sets of ids. */
    PyObject *foreign; /* objects that the load did not make */
    PyObject *plain;  /* functions that need no host, and classes whose blank instances need none */
    key_budget *keys; /* NULL unless the stream is untrusted */

    PyObject **stack;
    size_t height, stack_capacity;
    size_t fence; /* the height at the latest mark, below which nothing may be popped */
    size_t *outer_fences;
    size_t mark_count, mark_capacity;

    PyObject **memo; /* with gaps; set up to memo_end */
    size_t memo_end, memo_capacity;
    size_t memo_count; /* of entries, which is the index that MEMOIZE uses */
    uint8_t *wanted;   /* a bit for each index that a later GET reads; NULL to keep all */
    size_t calls;
    PyObject *far_memo; /* a dict for indexes past the stream's size, or NULL */

    struct {
        PyObject *key, *interned;
    } interned[INTERNED_SLOTS];
} machine;

/* machine.c */
bool machine_malformed(machine *m, const char *format, ...);
void *machine_grow(void *array, size_t *capacity, size_t needed, size_t item_size);
bool machine_grow_stack(machine *m);
bool machine_grow_marks(machine *m);
int machine_set_has(PyObject *ids, const void *object);
void machine_release_stream(machine *m, const uint8_t *end);
void machine_locate_error(machine *m, PyObject *culprit);
void machine_clear(machine *m);

/* memo.c */
bool machine_prune_memo(machine *m, achar_op_reader reader);
bool machine_put_anywhere(machine *m, uint64_t index, PyObject *value);
PyObject *machine_get_far(machine *m, uint64_t index);
bool machine_replace_top(machine *m, PyObject *replacement);

/* scalars.c: each gives a new reference. */
PyObject *scalar_text(const uint8_t *data, size_t size);
PyObject *scalar_large_bytes(machine *m, const achar_op *op);
PyObject *scalar_binary_integer(const achar_op *op);
PyObject *scalar_from_line(machine *m, const achar_op *op);
PyObject *scalar_python2_string(machine *m, PyObject *bytes);

/* containers.c: each pops the objects from `first` up. The last three add them to the object
 * below. */
bool container_tuple(machine *m, size_t first);
bool container_list(machine *m, size_t first);
bool container_dict(machine *m, size_t first);
bool container_frozenset(machine *m, size_t first);
bool container_append(machine *m, size_t first);
bool container_set_items(machine *m, size_t first);
bool container_add(machine *m, size_t first);

/* objects.c */
PyObject *object_named(machine *m, const achar_op *op);
bool object_stack_global(machine *m);
bool object_persistent(machine *m);
bool object_reduce(machine *m);
bool object_new(machine *m, bool has_keywords);
bool object_instantiate(machine *m, PyObject *cls, size_t first);
bool object_build(machine *m);
bool object_discard(machine *m);
bool object_read_only(machine *m);

/* run.c: runs to STOP and gives the result. */
PyObject *machine_run(machine *m, achar_op_reader *reader);

/* Calls a method of the host with one or more arguments. */
#define machine_ask(m, method, ...)                                                                \
    PyObject_CallMethodObjArgs((m)->host, (m)->module->names[NAME_##method], __VA_ARGS__, NULL)

/* Steals `value`, which is NULL if making it failed. */
static inline bool machine_push(machine *m, PyObject *value)
{
    if (!value)
        return false;
    if (m->height == m->stack_capacity && !machine_grow_stack(m)) {
        Py_DECREF(value);
        return false;
    }
    m->stack[m->height++] = value;
    return true;
}

/* Whether `count` objects lie above the latest mark. */
static inline bool machine_has(machine *m, size_t count)
{
    if (m->height - m->fence >= count)
        return true;
    machine_malformed(m, m->mark_count ? "unexpected MARK found" : "the stack is too short");
    return false;
}

static inline bool machine_wants(const machine *m, uint64_t memo_index)
{
    return !m->wanted || (m->wanted[memo_index / 8] >> memo_index % 8 & 1);
}

/* Borrows the object that lies `depth` below the top. */
static inline PyObject *machine_peek(const machine *m, size_t depth)
{
    return m->stack[m->height - 1 - depth];
}

static inline void machine_drop_to(machine *m, size_t height)
{
    PyObject **item = m->stack + m->height, **bottom = m->stack + height;
    m->height = height;
    while (item > bottom)
        Py_DECREF(*--item);
}

/* Replaces everything from `first` up by `result`, which it steals as machine_push does. */
static inline bool machine_collapse(machine *m, size_t first, PyObject *result)
{
    if (result)
        machine_drop_to(m, first);
    return machine_push(m, result);
}

#endif
