/* The machine behind achar_pickle_read, for a caller that decodes the opcodes itself. */
#ifndef ACHAR_SYNTAX_PICKLE_READ_H
#define ACHAR_SYNTAX_PICKLE_READ_H

#include "syntax/pickle/opcodes.h"
#include "syntax/pickle/values.h"

typedef struct achar_machine achar_machine;

/* The machine adds its values to `pickle`, and refuses a memo index far past `stream_size`. NULL
 * when memory runs out. */
achar_machine *achar_machine_new(achar_pickle *pickle, size_t stream_size);

/* Accepts NULL. */
void achar_machine_free(achar_machine *machine);

/* Runs the opcode at `offset`, whose operands the values go on borrowing. Fails with
 * ACHAR_E_CORRUPT or ACHAR_E_MEMORY. */
achar_status achar_machine_step(achar_machine *machine, const achar_op *op, uint64_t offset,
                                achar_error *err);

/* NULL if nothing lies above the newest MARK. */
achar_value *achar_machine_top(const achar_machine *machine);
void achar_machine_replace_top(achar_machine *machine, achar_value *value);

/* Whether the stack has one value and no MARK, as every pickler leaves it. */
bool achar_machine_holds_one(const achar_machine *machine);

/* An opcode that was run. */
typedef struct achar_traced_op {
    achar_value *value; /* the top of the stack afterwards */
    achar_opcode code;
    uint8_t protocol;
    bool is_call; /* it made `value`, which is an object */
} achar_traced_op;

typedef struct achar_trace {
    achar_traced_op *at;
    size_t count, capacity;
} achar_trace;

#endif
