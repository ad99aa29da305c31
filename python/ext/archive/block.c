#include "block.h"

#include <sys/mman.h>
#include <unistd.h>

#define SMALLEST_IN_PAGES ((uint64_t)2 << 20)

static Block *blank(module_state *state)
{
    return (Block *)PyType_GenericAlloc(state->block_type, 0);
}

Block *block_new(module_state *state, uint64_t size)
{
    Block *block = blank(state);
    if (!block)
        return NULL;
    block->size = size;
    if (size < SMALLEST_IN_PAGES) {
        block->allocation = achar_alloc(size + BLOCK_ALIGNMENT - 1);
        if (block->allocation)
            block->data = (unsigned char *)block->allocation +
                          -(uintptr_t)block->allocation % BLOCK_ALIGNMENT;
    } else if (size <= PY_SSIZE_T_MAX && achar_pages_reserve(&block->pages, size)) {
        block->data = block->pages.data;
    }
    if (!block->data) {
        Py_CLEAR(block);
        PyErr_Format(PyExc_MemoryError, "cannot allocate %llu bytes for tensors",
                     (unsigned long long)size);
    }
    return block;
}

Block *block_of_mapping(module_state *state, achar_mapping mapping)
{
    Block *block = blank(state);
    if (!block) {
        achar_mapping_free(&mapping);
        return NULL;
    }
    block->mapping = mapping;
    block->data = mapping.data;
    block->size = mapping.size;
    return block;
}

Block *block_within(Block *region, uint64_t offset, uint64_t size)
{
    Block *block = blank(state_of(region));
    if (!block)
        return NULL;
    block->region = (Block *)Py_NewRef(region);
    block->data = region->data + offset;
    block->size = size;
    return block;
}

/* Frees the pages inside a block. munmap would also work, but adds a mapping for every hole. */
static void release_pages(const Block *block)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t shared = -(uintptr_t)block->data % page;
    if (block->size >= shared + page)
        (void)madvise(block->data + shared, (block->size - shared) / page * page, MADV_DONTNEED);
}

static void block_dealloc(PyObject *self)
{
    Block *block = (Block *)self;
    if (block->region && !block->region->allocation && Py_REFCNT(block->region) > 1)
        release_pages(block);
    Py_XDECREF(block->region);
    achar_free(block->allocation);
    achar_pages_free(&block->pages);
    achar_mapping_free(&block->mapping);
    free_instance(block);
}

static int block_get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    Block *block = (Block *)self;
    return PyBuffer_FillInfo(view, self, block->data, (Py_ssize_t)block->size, 0, flags);
}

static Py_ssize_t block_length(PyObject *self)
{
    return (Py_ssize_t)((Block *)self)->size;
}

static PyType_Slot slots[] = {
    {Py_tp_dealloc, block_dealloc},
    {Py_bf_getbuffer, block_get_buffer},
    {Py_mp_length, block_length},
    {0, NULL},
};

PyType_Spec block_spec = {
    .name = "achar._native.archive.Block",
    .basicsize = sizeof(Block),
    .flags = FINAL_TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
