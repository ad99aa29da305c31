/* Recognizes the calls in a plain pickle that make a tensor out of a run of bytes. A load takes
 * such a tensor from the table, and so needs neither those calls nor trust in them. */
#ifndef ACHAR_FORMATS_PICKLE_RECIPES_H
#define ACHAR_FORMATS_PICKLE_RECIPES_H

#include "io/input.h"
#include "read/torch/pickle.h"
#include "tensor/table.h"

/* Bytes that become a member once a tensor needs them. */
typedef struct achar_run {
    achar_member member;
    size_t index; /* in the table, or ACHAR_NONE */
} achar_run;

typedef enum achar_product {
    ACHAR_MAKES_ENTRY,     /* the array or tensor that `entry` describes */
    ACHAR_MAKES_JAX_ARRAY, /* of the values in `entry` */
    ACHAR_MAKES_LEAF,      /* the tensor in `entry`, which requires gradients */
    ACHAR_MAKES_STORAGE,
} achar_product;

typedef struct achar_recipe {
    achar_product product;
    achar_run *run;
    achar_entry entry;          /* without a name and a member */
    achar_value *dtype, *class; /* what to view the entry as, unless NULL */
    bool is_weak;               /* JAX's weak type */
    achar_torch_storage storage;
} achar_recipe;

/* What has been made of a value, so that a shared one is processed once. */
typedef struct achar_note {
    achar_recipe *recipe;
    union {
        achar_run *run;           /* of a value that holds bytes */
        const achar_dtype *dtype; /* of a call of numpy.dtype */
    };
} achar_note;

typedef struct achar_recognizer {
    const achar_input *input;
    achar_arena *arena;   /* the table's */
    achar_arena scratch;  /* holds the recipes and the runs */
    achar_note *notes;    /* zeroed, by value id */
    uint64_t descr_bytes; /* how much more text the dtypes may expand to */
} achar_recognizer;

/* Notes the call's recipe, if it has one. The calls among its arguments have to come first. */
achar_status achar_recognize_call(achar_recognizer *recognizer, const achar_value *call,
                                  achar_error *err);

/* Whether it is the state setter that makes an array read-only, which a recipe takes in. */
bool achar_is_write_protection(const achar_value *effect);

#endif
