#include "mapped.h"

#include <sys/mman.h>
#include <unistd.h>

Mapped *mapped_new(module_state *state, achar_mapping range, Mapped *whole)
{
    Mapped *mapped = (Mapped *)PyType_GenericAlloc(state->mapped_type, 0);
    if (mapped) {
        mapped->range = range;
        mapped->whole = (Mapped *)Py_XNewRef(whole);
    } else if (!whole) {
        achar_mapping_free(&range);
    }
    return mapped;
}

/* Frees the copies of pages that were written to. munmap would add a mapping for every hole. */
static void release_pages(achar_mapping range)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t shared = -(uintptr_t)range.data % page;
    if (range.size >= shared + page)
        (void)madvise(range.data + shared, (range.size - shared) / page * page, MADV_DONTNEED);
}

static void mapped_dealloc(PyObject *object)
{
    Mapped *self = (Mapped *)object;
    if (!self->whole)
        achar_mapping_free(&self->range);
    else if (Py_REFCNT(self->whole) > 1)
        release_pages(self->range);
    Py_XDECREF(self->whole);
    free_instance(self);
}

static Py_ssize_t mapped_length(PyObject *self)
{
    return (Py_ssize_t)((Mapped *)self)->range.size;
}

static int mapped_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, self, ((Mapped *)self)->range.data, mapped_length(self), 0,
                             flags);
}

static PyType_Slot slots[] = {
    {Py_tp_dealloc, mapped_dealloc},
    {Py_bf_getbuffer, mapped_get_buffer},
    {Py_mp_length, mapped_length},
    {0, NULL},
};

PyType_Spec mapped_spec = {
    .name = "achar._native.archive.Mapped",
    .basicsize = sizeof(Mapped),
    .flags = FINAL_TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
