/* Implements Reader.load, whose arrays have the layout and the sharing that they were saved
 * with. */
#include "base/checked.h"
#include "base/error.h"
#include "call.h"
#include "entry.h"
#include "slots.h"
#include "tensor/numbers.h"

/* One array of the result. The items that share a slot form a linked list. */
typedef struct item {
    achar_entry entry; /* as it lies in its slot's memory */
    size_t next;
} item;

typedef struct group {
    size_t first, last; /* items */
} group;

typedef struct load {
    Reader *reader;
    PyObject *maker, *allocate, *place, *arrays;
    item *items;
    slot *slots;
    group *groups; /* one for each slot */
    size_t slot_count;
    size_t *slots_of_members; /* slot index + 1; two per member: as stored, and last rearranged */
    PyObject *makers[2][ACHAR_NAMED_TYPES];
    achar_arena arena;
} load;

static int check(const load *job, achar_status status, const achar_error *err)
{
    return call_finish(status, err, job->reader->label, READING);
}

static PyObject *list_entries(const load *job, size_t first)
{
    PyObject *entries = PyList_New(0);
    for (size_t i = first; entries && i != ACHAR_NONE; i = job->items[i].next) {
        PyObject *entry = entry_to_python(state_of(job->reader), &job->items[i].entry);
        if (!entry || PyList_Append(entries, entry) < 0)
            Py_CLEAR(entries);
        Py_XDECREF(entry);
    }
    return entries;
}

/* Calls `place` to make the arrays for a list of items. */
static int place_items(load *job, PyObject *memory, size_t first)
{
    PyObject *arrays = PyObject_CallFunction(job->place, "ON", memory, list_entries(job, first));
    int outcome = arrays ? 0 : -1;
    Py_ssize_t position = 0;
    for (size_t i = first; outcome == 0 && i != ACHAR_NONE; i = job->items[i].next) {
        PyObject *array = PySequence_GetItem(arrays, position++);
        outcome = array ? PyList_SetItem(job->arrays, (Py_ssize_t)i, array) : -1;
    }
    Py_XDECREF(arrays);
    return outcome;
}

static bool needs_rearranging(const achar_entry *entry)
{
    return entry->order || entry->view.swapped || entry->traits.conj != entry->view.conj ||
           entry->traits.neg != entry->view.neg;
}

/* Makes `to` gather the entry's values, and updates `entry` to describe the gathered layout. */
static achar_status prepare_rearranging(load *job, achar_entry *entry, slot *to, achar_error *err)
{
    achar_status status = achar_entry_check_expansion(entry, err);
    if (status != ACHAR_OK)
        return status;
    achar_view *view = &entry->view;
    achar_entry *gathered = achar_arena_copy(&job->arena, entry, sizeof *entry);
    int64_t *strides = achar_arena_array(&job->arena, view->ndim, sizeof *strides);
    if (!gathered || !strides)
        return achar_fail_memory(err);
    /* Memory under a lazy bit holds the conjugates or the negatives of the logical values. */
    gathered->view.conj ^= entry->traits.conj;
    gathered->view.neg ^= entry->traits.neg;
    if (entry->order || !(achar_view_is_dense(view, false) || achar_view_is_dense(view, true))) {
        (void)achar_dense_strides(view, entry->order, false, strides); /* can fail only if empty */
        view->strides = strides;
    }
    entry->offset = 0;
    to->gathered = gathered;
    to->strides = view->strides;
    to->size = achar_view_nbytes(view);
    return ACHAR_OK;
}

/* Unlike tensor/ties.h, this also compares the layouts that the values are rearranged into. */
static bool same_contents(const slot *a, const slot *b)
{
    if (!a->gathered)
        return true;
    const achar_view *x = &a->gathered->view, *y = &b->gathered->view;
    size_t size = x->ndim * sizeof(int64_t);
    return a->gathered->offset == b->gathered->offset && achar_dtype_equal(x->dtype, y->dtype) &&
           x->conj == y->conj && x->neg == y->neg && x->ndim == y->ndim &&
           (!size || (!memcmp(x->shape, y->shape, size) && !memcmp(x->strides, y->strides, size) &&
                      !memcmp(a->strides, b->strides, size)));
}

static uint64_t alignment_of(const achar_dtype *dtype)
{
    uint64_t size = dtype->size | ACHAR_WIDEST_NUMBER;
    return size & -size;
}

/* Puts an item in a slot, which is new unless another item needs the same memory. */
static int assign(load *job, size_t position)
{
    achar_entry *entry = &job->items[position].entry;
    if (achar_entry_is_absent(entry) || entry->view.dtype->type == ACHAR_OBJECT)
        return place_items(job, Py_None, position);

    const achar_member *member = &job->reader->file->table.members[entry->member];
    slot needed = {.member = entry->member, .size = achar_member_data_size(member)};
    bool rearranged = needs_rearranging(entry);
    achar_error err;
    if (rearranged && check(job, prepare_rearranging(job, entry, &needed, &err), &err) < 0)
        return -1;

    size_t *known = &job->slots_of_members[2 * entry->member + rearranged];
    if (*known && same_contents(&job->slots[*known - 1], &needed)) {
        group *sharers = &job->groups[*known - 1];
        job->items[sharers->last].next = position;
        sharers->last = position;
    } else {
        job->slots[job->slot_count] = needed;
        job->groups[job->slot_count] = (group){.first = position, .last = position};
        *known = ++job->slot_count;
    }
    slot *chosen = &job->slots[*known - 1];
    chosen->alignment = achar_max(chosen->alignment, alignment_of(entry->view.dtype));
    return 0;
}

/* Whether `empty(shape)` in the entry's library has exactly this slot's layout. */
static bool is_plain(const achar_entry *entry, const slot *memory)
{
    const achar_view *view = &entry->view;
    const achar_traits *traits = &entry->traits;
    int64_t strides[ACHAR_MAX_DIMS];
    return achar_dtype_is_static(view->dtype) && !traits->conj && !traits->neg &&
           !traits->readonly && memory->size && achar_view_nbytes(view) == memory->size &&
           achar_dense_strides(view, NULL, false, strides) &&
           (!view->ndim || !memcmp(strides, view->strides, view->ndim * sizeof *strides));
}

static int make_plain(load *job, size_t position, slot *memory)
{
    const achar_entry *entry = &job->items[position].entry;
    PyObject **make = &job->makers[entry->traits.kind][entry->view.dtype->type];
    if (!*make) {
        PyObject *row = entry_to_python(state_of(job->reader), entry);
        *make = row ? PyObject_CallOneArg(job->maker, row) : NULL;
        Py_XDECREF(row);
    }
    PyObject *shape = *make ? shape_to_python(&entry->view) : NULL;
    PyObject *array = shape ? PyObject_CallOneArg(*make, shape) : NULL;
    Py_XDECREF(shape);
    PyList_SET_ITEM(job->arrays, (Py_ssize_t)position, Py_XNewRef(array));
    return slot_adopt(job->reader, memory, array);
}

static int allocate(load *job, group sharers, slot *memory)
{
    if (job->maker != Py_None && sharers.first == sharers.last &&
        is_plain(&job->items[sharers.first].entry, memory))
        return make_plain(job, sharers.first, memory);
    return slot_adopt(job->reader, memory,
                      PyObject_CallFunction(job->allocate, "KN", (unsigned long long)memory->size,
                                            list_entries(job, sharers.first)));
}

static int assign_all(load *job, PyObject *indexes, PyObject *kind)
{
    const achar_table *table = &job->reader->file->table;
    bool as_torch = kind != Py_None && PyUnicode_CompareWithASCIIString(kind, "torch") == 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(indexes); i++) {
        size_t row = index_from_python(PyTuple_GET_ITEM(indexes, i), table->entry_count);
        if (row == ACHAR_NONE)
            return -1;
        job->items[i] = (item){.entry = table->entries[row], .next = ACHAR_NONE};
        achar_traits *traits = &job->items[i].entry.traits;
        if (kind != Py_None)
            traits->kind = as_torch ? ACHAR_KIND_TORCH : ACHAR_KIND_NUMPY;
        if (traits->kind == ACHAR_KIND_NUMPY)
            traits->conj = traits->neg = false;
        else /* torch has no other byte order */
            achar_view_make_little_endian(&job->items[i].entry.view);
        if (assign(job, (size_t)i) < 0)
            return -1;
    }
    return 0;
}

static int build_all(load *job, bool mapped, PyObject *report)
{
    if (mapped && slots_map(job->reader, job->slots, job->slot_count) < 0)
        return -1;
    for (size_t i = 0; i < job->slot_count; i++)
        if (!job->slots[i].mapped && allocate(job, job->groups[i], &job->slots[i]) < 0)
            return -1;
    if (slots_fill(job->reader, job->slots, job->slot_count, report) < 0)
        return -1;
    for (size_t i = 0; i < job->slot_count; i++) {
        size_t first = job->groups[i].first;
        if (!PyList_GET_ITEM(job->arrays, (Py_ssize_t)first) &&
            place_items(job, job->slots[i].owner, first) < 0)
            return -1;
    }
    return 0;
}

PyObject *reader_load(Reader *self, PyObject *args)
{
    load job = {.reader = self};
    PyObject *wanted, *kind, *report;
    int mapped;
    if (!PyArg_ParseTuple(args, "OOOOOpO:load", &wanted, &kind, &job.maker, &job.allocate,
                          &job.place, &mapped, &report))
        return NULL;
    if (kind != Py_None && !PyUnicode_Check(kind))
        return PyErr_Format(PyExc_TypeError, "%R names no kind of array", kind);
    PyObject *indexes = PySequence_Tuple(wanted);
    if (!indexes)
        return NULL;
    size_t count = (size_t)PyTuple_GET_SIZE(indexes);
    job.items = achar_arena_array(&job.arena, count, sizeof *job.items);
    job.groups = achar_arena_array(&job.arena, count, sizeof *job.groups);
    job.slots_of_members =
        achar_arena_array(&job.arena, self->file->table.member_count, 2 * sizeof(size_t));
    job.slots = achar_alloc_array(count, sizeof *job.slots);
    job.arrays = job.items && job.groups && job.slots_of_members && job.slots
                     ? PyList_New((Py_ssize_t)count)
                     : PyErr_NoMemory();
    if (job.arrays) {
        /* Python code runs meanwhile, and must not find the list while it has gaps. */
        PyObject_GC_UnTrack(job.arrays);
        if (assign_all(&job, indexes, kind) == 0 && build_all(&job, mapped, report) == 0)
            PyObject_GC_Track(job.arrays);
        else
            Py_CLEAR(job.arrays);
    }
    for (size_t i = 0; i < ACHAR_NAMED_TYPES; i++) {
        Py_XDECREF(job.makers[ACHAR_KIND_NUMPY][i]);
        Py_XDECREF(job.makers[ACHAR_KIND_TORCH][i]);
    }
    slots_free(job.slots, job.slot_count);
    achar_arena_free(&job.arena);
    Py_DECREF(indexes);
    return job.arrays;
}
