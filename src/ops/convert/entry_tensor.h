/* From a reader's entry to a writer's tensor. */
#ifndef ACHAR_OPS_CONVERT_ENTRY_TENSOR_H
#define ACHAR_OPS_CONVERT_ENTRY_TENSOR_H

#include "read/reader.h"
#include "tensor/tensor.h"

/* Borrows from the reader, and has no names yet. */
static inline achar_tensor achar_entry_tensor(const achar_reader *reader, const achar_entry *entry)
{
    bool absent = achar_entry_is_absent(entry);
    return (achar_tensor){.view = entry->view,
                          .source = absent ? NULL : achar_member_source(reader, entry->member),
                          .address = entry->offset,
                          .traits = entry->traits,
                          .order = entry->order,
                          .absent = absent};
}

#endif
