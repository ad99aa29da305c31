/* Reads a pickle into a graph of inert values. Nothing is imported, called or hashed: a call is
 * recorded as its callable and arguments. Sharing and cycles are kept, nesting costs no C stack,
 * and time and memory follow the pickle's size. Code that traverses the graph must expect cycles,
 * and far more paths than values. */
#ifndef ACHAR_SYNTAX_PICKLE_VALUES_H
#define ACHAR_SYNTAX_PICKLE_VALUES_H

#include <stdbool.h>

#include "achar.h"
#include "base/arena.h"
#include "syntax/json/read.h"

/* Each comment names the field of achar_value that the kind uses. */
typedef enum achar_value_kind {
    ACHAR_VALUE_NONE,
    ACHAR_VALUE_BOOL,        /* integer */
    ACHAR_VALUE_INT,         /* integer */
    ACHAR_VALUE_BIG_INT,     /* text: past 64 bits; two's complement, little-endian */
    ACHAR_VALUE_DECIMAL_INT, /* text: past 64 bits; the digits of protocols 0 and 1 */
    ACHAR_VALUE_FLOAT,       /* real */
    ACHAR_VALUE_STR,         /* text: UTF-8 with surrogates allowed, and not checked */
    ACHAR_VALUE_OLD_STR,     /* text: a Python 2 str, which may be text or bytes */
    ACHAR_VALUE_BYTES,       /* text */
    ACHAR_VALUE_BYTEARRAY,   /* text */
    ACHAR_VALUE_RANGE,       /* range: one of the last three, left in its file */
    ACHAR_VALUE_GLOBAL,      /* global */
    ACHAR_VALUE_EXTENSION,   /* integer: a copyreg extension code */
    ACHAR_VALUE_BUFFER,      /* integer: which out-of-band buffer */
    ACHAR_VALUE_PERSISTENT,  /* persistent_id */
    ACHAR_VALUE_TUPLE,       /* items */
    ACHAR_VALUE_LIST,        /* items */
    ACHAR_VALUE_SET,         /* items */
    ACHAR_VALUE_FROZENSET,   /* items */
    ACHAR_VALUE_DICT,        /* items: key, value, key, value; of equal keys the last counts */
    ACHAR_VALUE_OBJECT,      /* object */
} achar_value_kind;

typedef struct achar_value achar_value;

typedef struct achar_values {
    achar_value **at;
    uint32_t count, capacity;
} achar_values;

/* A name exactly as the stream has it: below protocol 3, `builtins` is `__builtin__`. */
typedef struct achar_global {
    achar_text module, name;
} achar_global;

typedef struct achar_file_range {
    achar_value_kind kind;
    uint64_t offset, size;
} achar_file_range;

typedef enum achar_making {
    ACHAR_MADE_BY_CALL,     /* callable(*arguments) */
    ACHAR_MADE_BY_NEW,      /* callable.__new__(callable, *arguments, **keywords) */
    ACHAR_MADE_AS_INSTANCE, /* Python 2's INST and OBJ */
} achar_making;

/* The result of a call, and what the stream then did to it, in this order. Python 2's
 * OrderedDict([[key, value], ...]) is given the modern form: no arguments, and `pairs`. */
typedef struct achar_object {
    achar_making making;
    achar_value *callable;
    achar_value *arguments; /* always a tuple */
    achar_value *keywords;  /* or NULL */
    achar_values items;     /* appended or added */
    achar_values pairs;     /* key, value, key, value */
    achar_values states;    /* one for each BUILD */
    achar_values effects;   /* state setters: calls on it whose results were popped */
} achar_object;

struct achar_value {
    uint8_t kind; /* an achar_value_kind */
    bool shared;  /* the stream used it more than once; None, bools and small ints always are */
    uint32_t id;  /* below the pickle's `value_count`: an index for the caller's own arrays */
    union {
        int64_t integer;
        double real;
        achar_text text;
        achar_values items;
        achar_file_range *range;
        achar_global *global;
        achar_value *persistent_id;
        achar_object *object;
    };
};

typedef struct achar_pickle {
    achar_value *root;
    size_t size;       /* of the stream, up to and including STOP */
    unsigned protocol; /* as the stream declares it, or 0 */
    bool shares_parts; /* some container or object is shared */
    uint32_t value_count;
    achar_values globals;     /* every one that the stream names, in order; names may repeat */
    achar_values persistents; /* likewise */
    achar_values stray_calls; /* popped calls that are not among any object's `effects` */
    achar_arena arena;
} achar_pickle;

/* Reads the pickle at the start of `bytes`, which the values go on borrowing. Fails with
 * ACHAR_E_CORRUPT, ACHAR_E_UNSUPPORTED or ACHAR_E_MEMORY, and leaves nothing to
 * free; the error's offset counts from `bytes`. */
achar_status achar_pickle_read(achar_pickle *pickle, const void *bytes, size_t size,
                               achar_error *err);

/* Accepts a zeroed pickle. */
void achar_pickle_free(achar_pickle *pickle);

/* Accessors. Each accepts NULL, and returns false or NULL for the wrong kind, so calls chain. */

static inline bool achar_value_is(const achar_value *value, achar_value_kind kind)
{
    return value && value->kind == kind;
}

static inline bool achar_value_is_text(const achar_value *value)
{
    return achar_value_is(value, ACHAR_VALUE_STR) || achar_value_is(value, ACHAR_VALUE_OLD_STR);
}

/* Whether it holds no other values. */
static inline bool achar_value_is_atom(const achar_value *value)
{
    return value && value->kind < ACHAR_VALUE_PERSISTENT;
}

static inline bool achar_value_is_true(const achar_value *value)
{
    return (achar_value_is(value, ACHAR_VALUE_BOOL) || achar_value_is(value, ACHAR_VALUE_INT)) &&
           value->integer;
}

bool achar_value_is_string(const achar_value *value, const char *text);
bool achar_value_is_global(const achar_value *value, const char *module, const char *name);
bool achar_value_is_call_of(const achar_value *value, const char *module, const char *name);
bool achar_value_is_builtin_call(const achar_value *value, const char *name);

/* `sequence` is a tuple or a list. */
achar_value *achar_value_item(const achar_value *sequence, size_t index);
achar_value *achar_value_argument(const achar_value *object, size_t index);

/* Returns the keys and values of a dict, or of an object that was filled like one. */
achar_values *achar_value_pairs(achar_value *mapping);

/* Returns the value under a text key. Takes time in proportion to the mapping's size. */
achar_value *achar_value_get(achar_value *mapping, const char *key);

/* Returns the state passed to the object's last BUILD, or else to its state setter. */
achar_value *achar_value_state(const achar_value *object);

/* Looks in a state that is a dict, or a pair of a dict and slots. */
achar_value *achar_value_attribute(const achar_value *object, const char *name);

/* Constructors. The pickle may start from {0}. Each returns NULL or false when memory runs out or
 * it is given NULL, so nested calls need one check. Text is borrowed. */

achar_value *achar_value_new(achar_pickle *pickle, achar_value_kind kind);
achar_value *achar_value_new_int(achar_pickle *pickle, int64_t integer);
achar_value *achar_value_new_str(achar_pickle *pickle, achar_text text);
achar_value *achar_value_new_global(achar_pickle *pickle, achar_text module, achar_text name);
achar_value *achar_value_new_tuple(achar_pickle *pickle, achar_value *const *items, size_t count);
achar_value *achar_value_new_call(achar_pickle *pickle, achar_value *callable,
                                  achar_value *arguments);
achar_value *achar_value_new_call_of(achar_pickle *pickle, const char *module, const char *name,
                                     achar_value *const *arguments, size_t count);
bool achar_values_add(achar_pickle *pickle, achar_values *values, achar_value *const *items,
                      size_t count);

/* Gives `value` the kind and contents of `other`, wherever the graph holds it. */
void achar_value_become(achar_value *value, const achar_value *other);

/* Adds a pair to the dict at the root. */
bool achar_pickle_add_item(achar_pickle *pickle, achar_text key, achar_value *value);

#endif
