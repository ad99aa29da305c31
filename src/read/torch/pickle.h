/* Recognizes and builds the pickle values that stand for torch's storages and tensors. */
#ifndef ACHAR_READ_TORCH_PICKLE_H
#define ACHAR_READ_TORCH_PICKLE_H

#include "syntax/pickle/visit.h"
#include "tensor/view.h"

typedef struct achar_torch_storage {
    achar_text key, location;
    const achar_dtype *dtype; /* uint8 for an untyped one */
    uint64_t size;            /* in bytes, like the next two */
    uint64_t view_offset;     /* an old file may refer to a part of a storage; */
    uint64_t view_size;       /* otherwise this is all of it */
} achar_torch_storage;

/* Returns false unless the value is a well-formed persistent id of a storage. */
bool achar_as_torch_storage(const achar_value *value, achar_torch_storage *storage);

/* Returns the class that a legacy persistent id stands for, or NULL. It is a global, or a call if
 * dill or cloudpickle stored it by value. */
achar_value *achar_as_torch_class(const achar_value *value);

/* The call that rebuilds a tensor over a storage. */
typedef struct achar_torch_call {
    achar_value **callable, **arguments;             /* the slots that hold them, for rewriting */
    achar_value *storage, *offset, *shape, *strides; /* unchecked, and NULL if left out */
    achar_value *dtype, *quantizer, *requires_grad, *hooks, *metadata;
    bool by_state; /* `arguments` is the object's state, as before torch 0.2 */
} achar_torch_call;

/* Parses a dense tensor's call, also inside the call that adds a subclass or attributes. */
bool achar_as_torch_tensor(achar_value *value, achar_torch_call *call);

/* Whether the value is a parameter, or a tensor of any layout. */
bool achar_is_torch_tensor(achar_value *value);

/* The type that a global such as torch.bfloat16 names, or NULL. */
const achar_dtype *achar_as_torch_dtype(const achar_value *value);

/* Returns the slot with the dtype of a meta or wrapper tensor, which has no storage; else NULL. */
achar_value **achar_torch_declared_dtype(achar_value *value);

/* Schedules a visit of the tensors inside a parameter or a sparse, nested, quantized or subclassed
 * tensor. Returns false if the value is not a tensor. */
bool achar_visit_tensor_parts(achar_visit *visit, const achar_site *site);

/* Caches the values that tensors share. Start from {.pickle = ...}. Each function that takes it
 * returns NULL when memory runs out. */
typedef struct achar_torch_maker {
    achar_pickle *pickle;
    achar_value *storage_word, *storage_classes[ACHAR_NAMED_TYPES], *rebuilders[2], *ordered_dict;
} achar_torch_maker;

/* Whether torch.load can rebuild a dense tensor of this type from its elements alone. */
bool achar_torch_has_dtype(const achar_dtype *dtype);

achar_value *achar_torch_make_dtype(achar_pickle *pickle, const achar_dtype *dtype);

/* Builds the persistent id of storage number `key`. */
achar_value *achar_torch_make_storage_id(achar_torch_maker *maker, size_t key,
                                         const achar_dtype *dtype, uint64_t size,
                                         achar_text location);

/* Builds a contiguous tensor that covers the storage with that id. */
achar_value *achar_torch_make_tensor(achar_torch_maker *maker, achar_value *storage_id,
                                     const achar_view *view);

/* Builds a copy of `call` with another storage and dtype. */
achar_value *achar_torch_retype_tensor(achar_torch_maker *maker, achar_value *storage_id,
                                       const achar_dtype *dtype, const achar_torch_call *call);

#endif
