/* Parses an NPY descr: a quoted type code, or a list of (name, type[, shape]) fields. */
#include "tensor/dtype.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/text.h"

enum {
    MAX_NESTING = 32,
    LONGEST_UNIT = 24
};

typedef struct parser {
    const char *at, *end;
    bool too_deep, has_padding;
    unsigned char *mask;        /* to fill for achar_dtype_field_mask, or NULL */
    uint64_t mask_size, offset; /* `offset` is that of the field being parsed */
} parser;

typedef struct parsed {
    char order, kind; /* as in '<f4'; a record is '|V' */
    uint64_t size;
    achar_text unit;        /* of a date or a duration, brackets included */
    achar_text opaque_name; /* of the only field, if that is plain bytes */
    bool has_objects;
} parsed;

static char peek(parser *p)
{
    while (p->at < p->end && *p->at && strchr(" \t\r\n", *p->at))
        p->at++;
    return p->at < p->end ? *p->at : (char)'\0';
}

static bool accept(parser *p, char wanted)
{
    if (peek(p) != wanted)
        return false;
    p->at++;
    return true;
}

/* After an item of a list or tuple: takes the comma, which may be missing only before `closer`. */
static bool separator(parser *p, char closer)
{
    return accept(p, ',') || peek(p) == closer;
}

static bool parse_number(parser *p, uint64_t *value)
{
    const char *start = p->at;
    for (*value = 0; p->at < p->end && *p->at >= '0' && *p->at <= '9'; p->at++)
        if (!achar_mul(*value, 10, value) || !achar_add(*value, *p->at - '0', value))
            return false;
    return p->at > start;
}

static bool parse_string(parser *p, achar_text *contents)
{
    (void)accept(p, 'u'); /* Python 2 */
    char quote = peek(p);
    if (quote != '\'' && quote != '"')
        return false;
    contents->data = ++p->at;
    for (bool escaped = false; p->at < p->end && *p->at && *p->at != '\n'; p->at++) {
        if (*p->at == quote && !escaped) {
            contents->size = (size_t)(p->at++ - contents->data);
            return true;
        }
        escaped = !escaped && *p->at == '\\';
    }
    return false;
}

static bool has_valid_size(char kind, uint64_t size)
{
    switch (kind) {
    case 'b':
        return size == 1;
    case 'i':
    case 'u':
        return size == 1 || size == 2 || size == 4 || size == 8;
    case 'f':
        return size == 2 || size == 4 || size == 8 || size == 12 || size == 16;
    case 'c':
        return size == 8 || size == 16 || size == 24 || size == 32;
    case 'M':
    case 'm':
        return size == 8;
    default:
        return kind == 'S' || kind == 'U' || kind == 'V' || kind == 'O';
    }
}

static bool is_unit(achar_text unit)
{
    if (unit.size < 3 || unit.size > LONGEST_UNIT || unit.data[0] != '[' ||
        unit.data[unit.size - 1] != ']')
        return false;
    for (size_t i = 1; i + 1 < unit.size; i++)
        if (!strchr("0123456789YMWDhmsunpfa", unit.data[i]))
            return false;
    return true;
}

static bool parse_code(achar_text code, parsed *type)
{
    parser p = {.at = code.data, .end = code.data + code.size};
    *type = (parsed){.order = '<'};
    if (p.at < p.end && strchr("<>|=", *p.at))
        type->order = *p.at++;
    if (p.at == p.end)
        return false;
    type->kind = *p.at++;
    if (type->kind == 'a')
        type->kind = 'S';
    type->has_objects = type->kind == 'O';
    if (p.at == p.end && (type->kind == 'O' || type->kind == '?')) {
        type->size = type->has_objects ? 8 : 1;
        type->kind = type->has_objects ? 'O' : 'b';
        return true;
    }
    if (!parse_number(&p, &type->size) || !has_valid_size(type->kind, type->size))
        return false;
    type->unit = (achar_text){p.at, (size_t)(p.end - p.at)};
    if (type->unit.size && !((type->kind == 'M' || type->kind == 'm') && is_unit(type->unit)))
        return false;
    return type->kind != 'U' || achar_mul(type->size, 4, &type->size);
}

/* Multiplies `size` by a field's shape, which is a tuple or one number. */
static bool parse_shape(parser *p, uint64_t *size)
{
    bool tuple = accept(p, '(');
    while (!tuple || !accept(p, ')')) {
        uint64_t count;
        if (!peek(p) || !parse_number(p, &count) || !achar_mul(*size, count, size))
            return false;
        (void)accept(p, 'L'); /* Python 2 */
        if (!tuple)
            break;
        if (!separator(p, ')'))
            return false;
    }
    return true;
}

static bool parse_field_name(parser *p, achar_text *name)
{
    if (!accept(p, '('))
        return parse_string(p, name);
    achar_text title;
    return parse_string(p, &title) && accept(p, ',') && parse_string(p, name) &&
           separator(p, ')') && accept(p, ')');
}

/* Returns how many of `size` bytes at the current field lie in the mask. A field inside an empty
 * subarray may be larger than the whole record. */
static uint64_t in_mask(const parser *p, uint64_t size)
{
    return p->offset < p->mask_size ? achar_min(size, p->mask_size - p->offset) : 0;
}

static void fill_mask(const parser *p, unsigned char byte, uint64_t size)
{
    if (in_mask(p, size))
        memset(p->mask + p->offset, byte, in_mask(p, size));
}

static bool parse_type(parser *p, parsed *type, unsigned depth);

/* Parses the rest of a tuple: a type and an optional shape. */
static bool parse_shaped_type(parser *p, parsed *type, unsigned depth)
{
    if (!parse_type(p, type, depth) || !separator(p, ')'))
        return false;
    if (accept(p, ')'))
        return true;
    type->kind = '\0';
    uint64_t item_size = type->size;
    if (!parse_shape(p, &type->size))
        return false;
    for (uint64_t i = item_size; i < in_mask(p, type->size); i++)
        p->mask[p->offset + i] = p->mask[p->offset + i - item_size];
    return separator(p, ')') && accept(p, ')');
}

static bool parse_type(parser *p, parsed *type, unsigned depth)
{
    if (depth > MAX_NESTING) {
        p->too_deep = true;
        return false;
    }
    if (depth && accept(p, '('))
        return parse_shaped_type(p, type, depth + 1);
    if (!accept(p, '[')) {
        achar_text code;
        if (!parse_string(p, &code) || !parse_code(code, type))
            return false;
        fill_mask(p, 0xFF, type->size);
        return true;
    }
    *type = (parsed){.order = '|', .kind = 'V'};
    uint64_t start = p->offset;
    for (size_t count = 0; !accept(p, ']'); count++) {
        achar_text name;
        parsed field;
        if (!accept(p, '(') || !parse_field_name(p, &name) || !accept(p, ',') ||
            !parse_shaped_type(p, &field, depth + 1) || !separator(p, ']') ||
            !achar_add(type->size, field.size, &type->size))
            return false;
        type->has_objects |= field.has_objects;
        bool is_opaque = field.kind == 'V' && field.unit.data;
        type->opaque_name = count == 0 && is_opaque ? name : (achar_text){0};
        if (is_opaque && !name.size) { /* NumPy writes padding as ('', '|V4') */
            p->has_padding = true;
            fill_mask(p, 0, field.size);
        }
        p->offset = start + type->size;
    }
    p->offset = start;
    return true;
}

static void format_name(char *name, size_t room, const parsed *type)
{
    static const char kinds[] = "iufcSUVMm";
    static const char *const words[] = {"int", "uint", "float",    "complex",  "bytes",
                                        "str", "void", "datetime", "timedelta"};
    if (type->kind == 'b' || type->kind == 'O')
        (void)snprintf(name, room, "%s", type->kind == 'b' ? "bool" : "object");
    else
        (void)snprintf(name, room, "%s%.0" PRIu64 "%.*s", words[strchr(kinds, type->kind) - kinds],
                       type->size * 8, (int)type->unit.size,
                       type->unit.size ? type->unit.data : "");
}

achar_status achar_dtype_from_descr(const achar_dtype **dtype, achar_arena *arena,
                                    const char *literal, size_t length, size_t *used,
                                    achar_error *err)
{
    parser p = {.at = literal, .end = literal + length};
    parsed type;
    (void)peek(&p);
    const char *start = p.at;
    bool valid = parse_type(&p, &type, 0) && type.size <= INT64_MAX / 8;
    const char *stop = p.at;
    if (p.too_deep)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "a record type is nested more than %d deep", MAX_NESTING);
    if (!valid || (!used && (peek(&p), p.at != p.end)))
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "not a NumPy type: %.*s",
                          (int)achar_min(length, 80), literal);
    if (used)
        *used = (size_t)(stop - literal);

    const achar_dtype *wrapped = achar_dtype_named(type.opaque_name.data, type.opaque_name.size);
    if (wrapped && wrapped->descr[0] == '[' && wrapped->size == type.size) {
        *dtype = wrapped;
        return ACHAR_OK;
    }
    char name[64];
    format_name(name, sizeof name, &type);
    const achar_dtype *named = achar_dtype_named(name, strlen(name));
    bool big_endian = type.order == '>' && type.size > 1 && !strchr("SVO", type.kind);
    if (named && !big_endian) {
        *dtype = named;
        return ACHAR_OK;
    }

    achar_dtype *made = achar_arena_array(arena, 1, sizeof *made);
    if (!made)
        return achar_fail_memory(err);
    *made = (achar_dtype){
        .type = named              ? named->type
                : type.has_objects ? ACHAR_OBJECT
                                   : ACHAR_OTHER,
        .category = named ? named->category : ACHAR_CATEGORY_OPAQUE,
        .big_endian = big_endian,
        .has_padding = p.has_padding,
        .size = type.size,
        .name = achar_arena_text(arena, name, strlen(name)),
        .descr = achar_arena_text(arena, start, (size_t)(stop - start)),
        .per_element = 1,
    };
    *dtype = made;
    return made->name && made->descr ? ACHAR_OK : achar_fail_memory(err);
}

const unsigned char *achar_dtype_field_mask(const achar_dtype *dtype, achar_arena *arena)
{
    parser p = {.at = dtype->descr,
                .end = strchr(dtype->descr, 0),
                .mask = achar_arena_array(arena, dtype->size, 1),
                .mask_size = dtype->size};
    parsed type;
    return p.mask && parse_type(&p, &type, 0) ? p.mask : NULL;
}
