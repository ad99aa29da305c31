/* Reads the object in a torch file or one of our archives as inert values, and classifies them. */
#ifndef ACHAR_OPS_SAVED_OBJECT_H
#define ACHAR_OPS_SAVED_OBJECT_H

#include "read/reader.h"
#include "syntax/pickle/values.h"

/* The caller's own copy, which it may change. */
typedef struct achar_saved_object {
    achar_pickle pickle; /* its `root` is NULL if there is no such member */
    unsigned char *bytes;
    size_t size;
} achar_saved_object;

/* `member` may be ACHAR_NONE. The caller frees the object, whatever the status. */
achar_status achar_saved_object_read(achar_saved_object *object, const achar_reader *reader,
                                     size_t member, achar_error *err);

void achar_saved_object_free(achar_saved_object *object);

/* Whether it is a dict, an OrderedDict, a defaultdict, or an object that was filled like one. */
bool achar_value_is_mapping(const achar_value *value);

/* What a pickled call of a function returns. */
typedef enum achar_tensor_call {
    ACHAR_NOT_A_TENSOR,
    ACHAR_BUILDS_TENSOR,
    ACHAR_WRAPS_TENSOR, /* its first argument already has the values, as with a parameter */
} achar_tensor_call;

achar_tensor_call achar_tensor_call_of(const achar_global *function); /* accepts NULL */

/* Whether it is a tensor, a storage or an array, as either torch or achar pickles it. */
bool achar_value_is_tensor(achar_value *value);

/* The entry that a persistent id in one of our archives stands for, or ACHAR_NONE. */
size_t achar_value_entry(const achar_value *value, const achar_reader *reader);

/* Whether it is a call of a function in achar._rebuild whose name begins with `start`. */
bool achar_value_is_rebuilt(const achar_value *value, const char *start);

/* Returns the module inside one of achar_wrappers, or NULL. */
achar_value *achar_value_wrapped_module(const achar_value *value);

#endif
