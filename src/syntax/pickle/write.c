#include "syntax/pickle/write.h"

#include "base/checked.h"
#include "base/memory.h"

/* Pending work is kept on an explicit stack, so nesting uses no C stack. */
typedef enum job_kind {
    WRITE_VALUE,
    WRITE_OPCODE,
    FINISH, /* a tuple, frozenset or call has its parts on the pickle's stack */
} job_kind;

typedef struct job {
    job_kind kind;
    achar_opcode code;
    const achar_value *value;
} job;

typedef struct value_state {
    uint32_t memo;  /* its memo index plus 1, or 0 */
    uint32_t begun; /* the count of mutable values when it was last begun, plus 1; or 0 */
} value_state;

typedef struct writer {
    achar_buffer *out;
    unsigned protocol;
    value_state *values;
    uint32_t memo_count, mutable_count;
    job *jobs;
    size_t job_count, job_capacity;
    uint64_t jobs_left;
    bool endless;
} writer;

static void schedule(writer *w, job next)
{
    job *jobs = achar_grow(w->jobs, &w->job_capacity, w->job_count + 1, sizeof *jobs);
    if (!jobs) {
        w->out->failed = true;
        return;
    }
    w->jobs = jobs;
    jobs[w->job_count++] = next;
}

static void schedule_value(writer *w, const achar_value *value)
{
    schedule(w, (job){.kind = WRITE_VALUE, .value = value});
}

static void schedule_opcode(writer *w, achar_opcode code)
{
    schedule(w, (job){.kind = WRITE_OPCODE, .code = code});
}

static void schedule_values(writer *w, const achar_values *values)
{
    for (size_t i = 0; i < values->count; i++)
        schedule_value(w, values->at[i]);
}

static void schedule_batch(writer *w, const achar_values *values, achar_opcode code)
{
    if (!values->count)
        return;
    schedule_opcode(w, ACHAR_OP_MARK);
    schedule_values(w, values);
    schedule_opcode(w, code);
}

static void schedule_each(writer *w, const achar_values *values, achar_opcode code)
{
    for (size_t i = 0; i < values->count; i++) {
        schedule_value(w, values->at[i]);
        schedule_opcode(w, code);
    }
}

static void put(writer *w, achar_opcode code, uint64_t operand, size_t width)
{
    achar_buffer_put_byte(w->out, (unsigned char)code);
    achar_buffer_put_le(w->out, operand, width);
}

static void put_index(writer *w, achar_opcode narrow, achar_opcode wide, uint32_t index)
{
    put(w, index <= UINT8_MAX ? narrow : wide, index, index <= UINT8_MAX ? 1 : 4);
}

static void remember(writer *w, const achar_value *value)
{
    put_index(w, ACHAR_OP_BINPUT, ACHAR_OP_LONG_BINPUT, w->memo_count);
    w->values[value->id].memo = ++w->memo_count;
}

static bool recall(writer *w, const achar_value *value)
{
    uint32_t memo = w->values[value->id].memo;
    if (memo)
        put_index(w, ACHAR_OP_BINGET, ACHAR_OP_LONG_BINGET, memo - 1);
    return memo != 0;
}

static void put_counted(writer *w, achar_opcode code, size_t width, achar_text text)
{
    put(w, code, text.size, width);
    achar_buffer_put(w->out, text.data, text.size);
}

static void put_line(writer *w, achar_text text)
{
    achar_buffer_put(w->out, text.data, text.size);
    achar_buffer_put_byte(w->out, '\n');
}

static void put_str(writer *w, achar_text text)
{
    if (text.size > UINT32_MAX)
        put_counted(w, ACHAR_OP_BINUNICODE8, 8, text);
    else if (text.size > UINT8_MAX || w->protocol < 4)
        put_counted(w, ACHAR_OP_BINUNICODE, 4, text);
    else
        put_counted(w, ACHAR_OP_SHORT_BINUNICODE, 1, text);
}

static void put_int(writer *w, int64_t integer)
{
    if (integer >= 0 && integer <= UINT8_MAX) {
        put(w, ACHAR_OP_BININT1, (uint64_t)integer, 1);
    } else if (integer >= INT32_MIN && integer <= INT32_MAX) {
        put(w, ACHAR_OP_BININT, (uint64_t)integer, 4);
    } else {
        put(w, ACHAR_OP_LONG1, 8, 1);
        achar_buffer_put_le(w->out, (uint64_t)integer, 8);
    }
}

static void put_global(writer *w, const achar_global *global)
{
    /* A line cannot hold a newline. */
    if (w->protocol >= 4 || memchr(global->module.data, '\n', global->module.size) ||
        memchr(global->name.data, '\n', global->name.size)) {
        put_str(w, global->module);
        put_str(w, global->name);
        put(w, ACHAR_OP_STACK_GLOBAL, 0, 0);
    } else {
        put(w, ACHAR_OP_GLOBAL, 0, 0);
        put_line(w, global->module);
        put_line(w, global->name);
    }
}

static void put_atom(writer *w, const achar_value *value)
{
    uint64_t bits;
    switch (value->kind) {
    case ACHAR_VALUE_NONE:
        put(w, ACHAR_OP_NONE, 0, 0);
        return;
    case ACHAR_VALUE_BOOL:
        put(w, value->integer ? ACHAR_OP_NEWTRUE : ACHAR_OP_NEWFALSE, 0, 0);
        return;
    case ACHAR_VALUE_INT:
        put_int(w, value->integer);
        return;
    case ACHAR_VALUE_FLOAT:
        memcpy(&bits, &value->real, sizeof bits);
        put(w, ACHAR_OP_BINFLOAT, __builtin_bswap64(bits), 8);
        return;
    case ACHAR_VALUE_BIG_INT:
        if (value->text.size > UINT8_MAX)
            put_counted(w, ACHAR_OP_LONG4, 4, value->text);
        else
            put_counted(w, ACHAR_OP_LONG1, 1, value->text);
        break;
    case ACHAR_VALUE_DECIMAL_INT:
        put(w, ACHAR_OP_LONG, 0, 0);
        put_line(w, value->text);
        break;
    case ACHAR_VALUE_STR:
        put_str(w, value->text);
        break;
    case ACHAR_VALUE_OLD_STR:
        if (value->text.size > UINT8_MAX)
            put_counted(w, ACHAR_OP_BINSTRING, 4, value->text);
        else
            put_counted(w, ACHAR_OP_SHORT_BINSTRING, 1, value->text);
        break;
    case ACHAR_VALUE_BYTES:
        if (value->text.size > UINT32_MAX)
            put_counted(w, ACHAR_OP_BINBYTES8, 8, value->text);
        else
            put_counted(w, ACHAR_OP_BINBYTES, 4, value->text);
        break;
    case ACHAR_VALUE_BYTEARRAY:
        put_counted(w, ACHAR_OP_BYTEARRAY8, 8, value->text);
        break;
    case ACHAR_VALUE_GLOBAL:
        put_global(w, value->global);
        break;
    case ACHAR_VALUE_EXTENSION:
        put(w, ACHAR_OP_EXT4, (uint64_t)value->integer, 4);
        break;
    default:
        put(w, ACHAR_OP_NEXT_BUFFER, 0, 0);
    }
}

static void begin_mutable(writer *w, const achar_value *value, achar_opcode empty,
                          achar_opcode fill)
{
    put(w, empty, 0, 0);
    remember(w, value);
    w->mutable_count++;
    schedule_batch(w, &value->items, fill);
}

static achar_opcode schedule_call(writer *w, const achar_object *object)
{
    if (object->making == ACHAR_MADE_AS_INSTANCE) {
        schedule_opcode(w, ACHAR_OP_MARK);
        schedule_value(w, object->callable);
        schedule_values(w, &object->arguments->items);
        return ACHAR_OP_OBJ;
    }
    schedule_value(w, object->callable);
    schedule_value(w, object->arguments);
    if (!object->keywords)
        return object->making == ACHAR_MADE_BY_NEW ? ACHAR_OP_NEWOBJ : ACHAR_OP_REDUCE;
    schedule_value(w, object->keywords);
    return ACHAR_OP_NEWOBJ_EX;
}

/* Begins a value that can only be made after its parts. As in pickle itself, a part that refers
 * back to it begins it again. That terminates because a mutable value in the cycle is memoized. */
static void begin_composite(writer *w, const achar_value *value)
{
    w->endless |= w->values[value->id].begun == w->mutable_count + 1;
    w->values[value->id].begun = w->mutable_count + 1;
    achar_opcode code;
    if (value->kind == ACHAR_VALUE_OBJECT) {
        code = schedule_call(w, value->object);
    } else if (value->kind == ACHAR_VALUE_PERSISTENT) {
        schedule_value(w, value->persistent_id);
        code = ACHAR_OP_BINPERSID;
    } else if (value->kind == ACHAR_VALUE_TUPLE && value->items.count <= 3) {
        schedule_values(w, &value->items);
        code = value->items.count ? ACHAR_OP_TUPLE1 + value->items.count - 1 : ACHAR_OP_EMPTY_TUPLE;
    } else {
        schedule_opcode(w, ACHAR_OP_MARK);
        schedule_values(w, &value->items);
        code = value->kind == ACHAR_VALUE_TUPLE ? ACHAR_OP_TUPLE : ACHAR_OP_FROZENSET;
    }
    schedule(w, (job){.kind = FINISH, .code = code, .value = value});
}

static void finish(writer *w, const achar_value *value, achar_opcode code)
{
    put(w, code, 0, 0);
    if (w->values[value->id].memo) {
        put(w, ACHAR_OP_POP, 0, 0);
        (void)recall(w, value);
        return;
    }
    remember(w, value);
    if (value->kind != ACHAR_VALUE_OBJECT)
        return;
    w->mutable_count++;
    schedule_batch(w, &value->object->items, ACHAR_OP_APPENDS);
    schedule_batch(w, &value->object->pairs, ACHAR_OP_SETITEMS);
    schedule_each(w, &value->object->states, ACHAR_OP_BUILD);
    schedule_each(w, &value->object->effects, ACHAR_OP_POP);
}

static void begin(writer *w, const achar_value *value)
{
    if (recall(w, value))
        return;
    if (achar_value_is_atom(value)) {
        put_atom(w, value);
        if (value->kind > ACHAR_VALUE_INT && value->kind != ACHAR_VALUE_FLOAT)
            remember(w, value);
    } else if (value->kind == ACHAR_VALUE_LIST)
        begin_mutable(w, value, ACHAR_OP_EMPTY_LIST, ACHAR_OP_APPENDS);
    else if (value->kind == ACHAR_VALUE_DICT)
        begin_mutable(w, value, ACHAR_OP_EMPTY_DICT, ACHAR_OP_SETITEMS);
    else if (value->kind == ACHAR_VALUE_SET)
        begin_mutable(w, value, ACHAR_OP_EMPTY_SET, ACHAR_OP_ADDITEMS);
    else
        begin_composite(w, value);
}

static void do_next_job(writer *w)
{
    job next = w->jobs[--w->job_count];
    size_t first = w->job_count;
    if (next.kind == WRITE_VALUE)
        begin(w, next.value);
    else if (next.kind == FINISH)
        finish(w, next.value, next.code);
    else
        put(w, next.code, 0, 0);
    /* New jobs were scheduled in running order, but the stack pops from its end. */
    achar_reverse(w->jobs, first, w->job_count);
}

static bool start(writer *w, const achar_pickle *pickle, achar_buffer *out)
{
    /* Only a hostile graph begins values again often enough to use up its jobs. */
    *w = (writer){.out = out,
                  .values = achar_alloc_array(pickle->value_count, sizeof(value_state)),
                  .jobs_left = 16 * ((uint64_t)pickle->size + pickle->value_count) + ACHAR_MIB};
    return w->values != NULL;
}

static void declare_protocol(writer *w, unsigned protocol)
{
    if (w->protocol != achar_max(protocol, 2))
        put(w, ACHAR_OP_PROTO, w->protocol = (unsigned)achar_max(protocol, 2), 1);
}

static void do_jobs(writer *w)
{
    while (w->job_count && !w->out->failed && !w->endless) {
        do_next_job(w);
        w->endless |= w->job_count >= w->jobs_left--;
    }
}

static achar_status stop(writer *w, achar_error *err)
{
    put(w, ACHAR_OP_STOP, 0, 0);
    achar_free(w->values);
    achar_free(w->jobs);
    if (w->endless)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "the pickle has a cycle that cannot be rewritten");
    return w->out->failed ? achar_fail_memory(err) : ACHAR_OK;
}

achar_status achar_pickle_write(const achar_pickle *pickle, const achar_value *root,
                                achar_buffer *out, achar_error *err)
{
    /* Our walk ends a stream with this call, if instances shared their attributes. */
    const achar_values *strays = &pickle->stray_calls;
    bool is_ours = strays->count == 1 &&
                   achar_value_is_call_of(strays->at[0], "achar._rebuild", "std_share_dicts");
    if (strays->count && !is_ours)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "the pickle makes calls only for their side effects, so it cannot be "
                          "rewritten");
    writer w;
    if (!start(&w, pickle, out))
        return achar_fail_memory(err);
    declare_protocol(&w, pickle->protocol);
    schedule_value(&w, root);
    schedule_each(&w, strays, ACHAR_OP_POP);
    achar_reverse(w.jobs, 0, w.job_count);
    do_jobs(&w);
    return stop(&w, err);
}

/* Returns an opcode that does as much to the stack's depth as `code`, and runs no code. */
static achar_opcode idle_form(achar_opcode code)
{
    switch (code) {
    case ACHAR_OP_STACK_GLOBAL:
    case ACHAR_OP_REDUCE:
    case ACHAR_OP_NEWOBJ:
    case ACHAR_OP_BUILD:
    case ACHAR_OP_APPEND:
        return ACHAR_OP_TUPLE2;
    case ACHAR_OP_NEWOBJ_EX:
    case ACHAR_OP_SETITEM:
        return ACHAR_OP_TUPLE3;
    case ACHAR_OP_INST:
    case ACHAR_OP_OBJ:
        return ACHAR_OP_TUPLE;
    case ACHAR_OP_APPENDS:
    case ACHAR_OP_SETITEMS:
    case ACHAR_OP_ADDITEMS:
        return ACHAR_OP_POP_MARK;
    default:
        return ACHAR_OP_NONE;
    }
}

static void replay_change(writer *w, const achar_traced_op *op, achar_fate fate)
{
    const achar_value *value = op->value;
    if (fate == ACHAR_REPLACED && op->code == ACHAR_OP_BUILD) {
        put(w, ACHAR_OP_POP, 0, 0);
    } else if (fate != ACHAR_KEPT) {
        put(w, idle_form(op->code), 0, 0);
    } else if (achar_value_is_atom(value) && op->code != ACHAR_OP_STACK_GLOBAL) {
        put_atom(w, value);
    } else {
        put(w, op->code, 0, 0);
        if (op->code == ACHAR_OP_INST) {
            put_line(w, value->object->callable->global->module);
            put_line(w, value->object->callable->global->name);
        }
    }
    if (fate == ACHAR_REPLACED && op->is_call) {
        put(w, ACHAR_OP_POP, 0, 0);
        schedule_value(w, value);
        do_jobs(w);
    }
}

static void replay(writer *w, const achar_traced_op *op, const uint8_t *fates)
{
    switch (op->code) {
    case ACHAR_OP_PROTO:
    case ACHAR_OP_FRAME:
    case ACHAR_OP_STOP:
    case ACHAR_OP_READONLY_BUFFER:
        return;
    case ACHAR_OP_MARK:
    case ACHAR_OP_POP:
    case ACHAR_OP_POP_MARK:
    case ACHAR_OP_DUP:
        put(w, op->code, 0, 0);
        return;
    case ACHAR_OP_MEMOIZE:
    case ACHAR_OP_PUT:
    case ACHAR_OP_BINPUT:
    case ACHAR_OP_LONG_BINPUT:
        if (op->value->shared && !w->values[op->value->id].memo)
            remember(w, op->value);
        return;
    case ACHAR_OP_GET:
    case ACHAR_OP_BINGET:
    case ACHAR_OP_LONG_BINGET:
        (void)recall(w, op->value);
        return;
    default:
        replay_change(w, op, fates[op->value->id]);
    }
}

achar_status achar_pickle_replay(const achar_pickle *pickle, const achar_trace *trace,
                                 const uint8_t *fates, achar_buffer *out, achar_error *err)
{
    writer w;
    if (!start(&w, pickle, out))
        return achar_fail_memory(err);
    for (size_t i = 0; i < trace->count && !w.endless; i++) {
        declare_protocol(&w, trace->at[i].protocol);
        replay(&w, &trace->at[i], fates);
    }
    return stop(&w, err);
}
