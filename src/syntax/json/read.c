#include "syntax/json/read.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/utf8.h"
#include "syntax/limits.h"
#include "tensor/view.h"

enum {
    END = -1,
    REPLACEMENT_CHARACTER = 0xFFFD
};

static const achar_text no_text = {.data = ""};

void achar_json_reject(achar_json *json, achar_status status, const char *fault)
{
    if (json->status != ACHAR_OK)
        return;
    json->status = status;
    json->fault = fault;
}

static int current(const achar_json *json)
{
    if (json->status != ACHAR_OK || json->position == json->text.size)
        return END;
    return (unsigned char)json->text.data[json->position];
}

static void malformed(achar_json *json, const char *fault)
{
    achar_json_reject(json, ACHAR_E_CORRUPT, current(json) == END ? "it ends too soon" : fault);
}

/* The character after any white space. */
static int upcoming(achar_json *json)
{
    int c = current(json);
    for (; c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = current(json))
        json->position++;
    return c;
}

static bool accept(achar_json *json, int c)
{
    if (current(json) != c)
        return false;
    json->position++;
    return true;
}

static void expect(achar_json *json, int c, const char *fault)
{
    if (upcoming(json) == c)
        json->position++;
    else
        malformed(json, fault);
}

static bool accept_word(achar_json *json, const char *word)
{
    size_t length = strlen(word);
    if (upcoming(json) == END || length > json->text.size - json->position ||
        memcmp(json->text.data + json->position, word, length) != 0)
        return false;
    json->position += length;
    return true;
}

static bool is_digit(int c)
{
    return c >= '0' && c <= '9';
}

achar_json_kind achar_json_peek(achar_json *json)
{
    int c = upcoming(json);
    switch (c) {
    case '{':
        return ACHAR_JSON_OBJECT;
    case '[':
        return ACHAR_JSON_ARRAY;
    case '"':
        return ACHAR_JSON_STRING;
    case 't':
    case 'f':
        return ACHAR_JSON_BOOLEAN;
    case 'n':
        return ACHAR_JSON_NULL;
    default:
        return c == '-' || is_digit(c) ? ACHAR_JSON_NUMBER : ACHAR_JSON_INVALID;
    }
}

static bool read_hex4(const char *text, size_t size, uint32_t *value)
{
    *value = 0;
    for (size_t i = 0; i < 4; i++) {
        int c = i < size ? text[i] : 0, lower = c | 0x20;
        if (!is_digit(c) && (lower < 'a' || lower > 'f'))
            return false;
        *value = *value << 4 | (uint32_t)(is_digit(c) ? c - '0' : lower - 'a' + 10);
    }
    return true;
}

/* Decodes the escape whose backslash starts `text` and returns its length, or 0 if it is bad. */
static size_t read_escape(const char *text, size_t size, uint32_t *character)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (size < 2)
        return 0;
    const char *letter = memchr(letters, text[1], sizeof letters - 1);
    if (letter) {
        *character = (uint32_t)meanings[letter - letters];
        return 2;
    }
    if (text[1] != 'u' || !read_hex4(text + 2, size - 2, character))
        return 0;
    if (*character < 0xD800 || *character > 0xDFFF)
        return 6;
    uint32_t low;
    if (*character < 0xDC00 && size >= 8 && text[6] == '\\' && text[7] == 'u' &&
        read_hex4(text + 8, size - 8, &low) && low >= 0xDC00 && low <= 0xDFFF) {
        *character = 0x10000 + ((*character - 0xD800) << 10) + (low - 0xDC00);
        return 12;
    }
    *character = REPLACEMENT_CHARACTER;
    return 6;
}

/* Checks a string, and gives what lies between its quotes. */
static achar_text scan_string(achar_json *json, bool *has_escapes)
{
    expect(json, '"', "a string is expected");
    size_t start = json->position;
    for (int c; (c = current(json)) != '"';) {
        size_t length = c >= 0x20;
        if (c >= 0x80 || c == '\\') {
            const char *here = json->text.data + json->position;
            size_t left = json->text.size - json->position;
            uint32_t character;
            *has_escapes |= c == '\\';
            length = c == '\\' ? read_escape(here, left, &character)
                               : achar_utf8_decode(here, left, &character);
        }
        if (!length) {
            malformed(json, "a string has a control character, a bad escape or invalid UTF-8");
            return no_text;
        }
        json->position += length;
    }
    return (achar_text){json->text.data + start, json->position++ - start};
}

achar_text achar_json_string(achar_json *json)
{
    bool has_escapes = false;
    achar_text raw = scan_string(json, &has_escapes);
    if (!has_escapes || json->status != ACHAR_OK)
        return raw;
    /* No escape is shorter than what it stands for. */
    char *decoded = achar_arena_array(json->arena, raw.size, 1);
    if (!decoded) {
        achar_json_reject(json, ACHAR_E_MEMORY, "out of memory");
        return no_text;
    }
    size_t size = 0;
    for (size_t i = 0; i < raw.size;) {
        uint32_t character = 0;
        if (raw.data[i] == '\\') {
            i += read_escape(raw.data + i, raw.size - i, &character);
            size += achar_utf8_encode(character, decoded + size);
        } else {
            decoded[size++] = raw.data[i++];
        }
    }
    return (achar_text){decoded, size};
}

const char *achar_json_name(achar_json *json)
{
    return achar_json_keep(json, achar_json_string(json));
}

const char *achar_json_keep(achar_json *json, achar_text text)
{
    if (memchr(text.data, '\0', text.size))
        achar_json_reject(json, ACHAR_E_CORRUPT, "a name has a NUL in it");
    const char *copy = achar_arena_text(json->arena, text.data, text.size);
    if (!copy)
        achar_json_reject(json, ACHAR_E_MEMORY, "out of memory");
    return json->status == ACHAR_OK ? copy : "";
}

static uint64_t read_magnitude(achar_json *json, uint64_t most)
{
    uint64_t value = 0;
    if (!is_digit(current(json)))
        malformed(json, "a whole number is expected");
    if (!accept(json, '0'))
        for (; is_digit(current(json)); json->position++)
            if (!achar_mul(value, 10, &value) || !achar_add(value, current(json) - '0', &value) ||
                value > most)
                malformed(json, "a number is too large");
    int next = current(json);
    if (next == '.' || next == 'e' || next == 'E' || is_digit(next))
        malformed(json, "a whole number is expected");
    return json->status == ACHAR_OK ? value : 0;
}

uint64_t achar_json_unsigned(achar_json *json)
{
    if (upcoming(json) == '-')
        malformed(json, "a number is negative");
    return read_magnitude(json, UINT64_MAX);
}

int64_t achar_json_signed(achar_json *json)
{
    bool negative = accept_word(json, "-");
    int64_t magnitude = (int64_t)read_magnitude(json, INT64_MAX);
    return negative ? -magnitude : magnitude;
}

bool achar_json_boolean(achar_json *json)
{
    if (accept_word(json, "true"))
        return true;
    if (!accept_word(json, "false"))
        malformed(json, "true or false is expected");
    return false;
}

static void skip_digits(achar_json *json)
{
    if (!is_digit(current(json)))
        malformed(json, "a digit is expected");
    while (is_digit(current(json)))
        json->position++;
}

static void skip_number(achar_json *json)
{
    (void)accept(json, '-');
    if (!accept(json, '0'))
        skip_digits(json);
    if (accept(json, '.'))
        skip_digits(json);
    if (accept(json, 'e') || accept(json, 'E')) {
        (void)(accept(json, '+') || accept(json, '-'));
        skip_digits(json);
    }
}

void achar_json_object(achar_json *json)
{
    expect(json, '{', "an object is expected");
    json->just_opened = true;
}

void achar_json_array(achar_json *json)
{
    expect(json, '[', "an array is expected");
    json->just_opened = true;
}

static bool has_more(achar_json *json, int closer)
{
    bool first = json->just_opened;
    json->just_opened = false;
    if (upcoming(json) == closer) {
        json->position++;
        return false;
    }
    if (!first)
        expect(json, ',', "a comma or a closing bracket is expected");
    return json->status == ACHAR_OK;
}

bool achar_json_item(achar_json *json)
{
    return has_more(json, ']');
}

bool achar_json_key(achar_json *json, achar_text *key)
{
    if (!has_more(json, '}'))
        return false;
    bool has_escapes = false;
    if (key)
        *key = achar_json_string(json);
    else
        (void)scan_string(json, &has_escapes);
    expect(json, ':', "a colon is expected");
    return json->status == ACHAR_OK;
}

uint64_t *achar_json_shape(achar_json *json, size_t *ndim)
{
    uint64_t sizes[ACHAR_MAX_DIMS];
    *ndim = 0;
    for (achar_json_array(json); achar_json_item(json);) {
        if (*ndim == ACHAR_MAX_DIMS)
            achar_json_reject(json, ACHAR_E_LIMIT, "a shape passes the limit of 64 dimensions");
        else
            sizes[(*ndim)++] = achar_json_unsigned(json);
    }
    uint64_t *shape = achar_arena_copy(json->arena, sizes, *ndim * sizeof *sizes);
    if (!shape)
        achar_json_reject(json, ACHAR_E_MEMORY, "out of memory");
    return shape;
}

static void skip_scalar(achar_json *json, achar_json_kind kind)
{
    bool has_escapes = false;
    if (kind == ACHAR_JSON_STRING)
        (void)scan_string(json, &has_escapes);
    else if (kind == ACHAR_JSON_NUMBER)
        skip_number(json);
    else if (kind == ACHAR_JSON_BOOLEAN)
        (void)achar_json_boolean(json);
    else if (!accept_word(json, "null"))
        malformed(json, "a value is expected");
}

achar_text achar_json_skip(achar_json *json)
{
    bool in_object[ACHAR_LIMIT_JSON_DEPTH];
    size_t depth = 0;
    (void)upcoming(json);
    size_t start = json->position;
    do {
        achar_json_kind kind = achar_json_peek(json);
        if (kind != ACHAR_JSON_OBJECT && kind != ACHAR_JSON_ARRAY) {
            skip_scalar(json, kind);
        } else if (depth == ACHAR_LIMIT_JSON_DEPTH) {
            achar_json_reject(json, ACHAR_E_LIMIT, "it nests past the limit of 1024 levels");
        } else {
            in_object[depth++] = kind == ACHAR_JSON_OBJECT;
            json->position++;
            json->just_opened = true;
        }
        while (depth &&
               !(in_object[depth - 1] ? achar_json_key(json, NULL) : achar_json_item(json)))
            depth--;
    } while (depth);
    if (json->status != ACHAR_OK)
        return no_text;
    return (achar_text){json->text.data + start, json->position - start};
}

achar_status achar_json_check(const achar_json *json, const char *what, uint64_t offset,
                              achar_error *err)
{
    if (json->status == ACHAR_OK)
        return ACHAR_OK;
    if (json->status == ACHAR_E_MEMORY)
        return achar_fail_memory(err);
    return achar_fail(err, json->status,
                      offset == ACHAR_NO_OFFSET ? offset : offset + json->position,
                      "cannot read %s: %s (at its byte %zu)", what, json->fault, json->position);
}

achar_status achar_json_finish(achar_json *json, const char *what, uint64_t offset,
                               achar_error *err)
{
    if (upcoming(json) != END)
        malformed(json, "more text follows the JSON value");
    return achar_json_check(json, what, offset, err);
}

/* Compares the text between a checked string's quotes with `word`. */
static bool string_equals(achar_text raw, const char *word)
{
    for (size_t i = 0; i < raw.size;) {
        char bytes[4] = {raw.data[i]};
        uint32_t character = 0;
        size_t length = 1;
        if (raw.data[i] == '\\') {
            i += read_escape(raw.data + i, raw.size - i, &character);
            length = achar_utf8_encode(character, bytes);
        } else {
            i++;
        }
        for (size_t j = 0; j < length; j++, word++)
            if (!*word || *word != bytes[j])
                return false;
    }
    return !*word;
}

achar_text achar_json_find(achar_text object, const char *key)
{
    achar_json json = achar_json_over(object, NULL);
    for (achar_json_object(&json); has_more(&json, '}');) {
        bool has_escapes = false;
        achar_text raw = scan_string(&json, &has_escapes);
        expect(&json, ':', "a colon is expected");
        achar_text value = achar_json_skip(&json);
        if (json.status == ACHAR_OK && string_equals(raw, key))
            return value;
    }
    return (achar_text){0};
}

size_t achar_json_count_items(achar_json json)
{
    size_t count = 0;
    for (achar_json_array(&json); achar_json_item(&json); count++)
        (void)achar_json_skip(&json);
    return count;
}
