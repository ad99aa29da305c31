/* Learns from a TorchScript file's code which attributes of its classes are in a state_dict. */
#ifndef ACHAR_FORMATS_TORCHSCRIPT_CLASSES_H
#define ACHAR_FORMATS_TORCHSCRIPT_CLASSES_H

#include "base/buffer.h"
#include "read/reader.h"
#include "syntax/pickle/values.h"

typedef struct achar_script_class {
    bool is_module;
    bool has_own_state; /* its __setstate__ alone knows what its pickled state means */
    bool lists_buffers; /* the first releases do not, and took every tensor for a buffer */
    achar_map state;    /* the names of its parameters and buffers */
} achar_script_class;

/* Start from {0}. */
typedef struct achar_script_classes {
    achar_script_class *at;
    size_t count, capacity;
    achar_map by_name;
    achar_arena arena;
    achar_buffer name;
} achar_script_classes;

/* The caller frees the classes, whatever the status. */
achar_status achar_script_classes_read(achar_script_classes *classes, achar_reader *reader,
                                       achar_error *err);

/* Gives NULL for a class that the code does not define, such as one of torch's own in C++. */
achar_status achar_script_class_find(achar_script_classes *classes, const achar_global *name,
                                     const achar_script_class **class, achar_error *err);

void achar_script_classes_free(achar_script_classes *classes);

#endif
