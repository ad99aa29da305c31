#include "check.h"
#include "syntax/pickle/opcodes.h"

static const char sample[] = "\x80\x05"
                             "J\xfe\xff\xff\xff"
                             "G\x3f\xf8\0\0\0\0\0\0"
                             "\x8c\x02hi"
                             "cos\npath\n"
                             "p17\n"
                             "r\xff\xff\xff\xff"
                             ".";

static achar_op next(achar_op_reader *reader, achar_opcode expected)
{
    achar_op op = {0};
    achar_error err = {0};
    CHECK_OK(achar_op_next(reader, &op, &err), err);
    CHECK(op.code == expected);
    return op;
}

/* Decodes a copy that has no slack after it, so that ASan sees any overrun. */
static achar_error failure(const char *pickle, size_t size)
{
    char *copy = malloc(size ? size : 1);
    CHECK(copy);
    memcpy(copy, pickle, size);
    achar_op_reader reader = achar_op_reader_over(copy, size);
    achar_error err = {0};
    achar_op op;
    while (achar_op_next(&reader, &op, &err) == ACHAR_OK)
        CHECK(op.code != ACHAR_OP_STOP);
    free(copy);
    return err;
}

static void test_operands(void)
{
    achar_op_reader reader = achar_op_reader_over(sample, sizeof sample);
    CHECK(next(&reader, ACHAR_OP_PROTO).number == 5);
    CHECK(next(&reader, ACHAR_OP_BININT).number == -2);
    CHECK(next(&reader, ACHAR_OP_BINFLOAT).real == 1.5);
    achar_op op = next(&reader, ACHAR_OP_SHORT_BINUNICODE);
    CHECK(op.size == 2 && memcmp(op.data, "hi", 2) == 0);
    op = next(&reader, ACHAR_OP_GLOBAL);
    CHECK(op.size == 2 && op.name_size == 4 && memcmp(op.name, "path", 4) == 0);
    CHECK(next(&reader, ACHAR_OP_PUT).number == 17);
    CHECK(next(&reader, ACHAR_OP_LONG_BINPUT).number == UINT32_MAX);
    next(&reader, ACHAR_OP_STOP);
    CHECK(achar_op_consumed(&reader) == sizeof sample - 1);
}

static void test_failures(void)
{
    for (size_t size = 0; size < sizeof sample - 1; size++)
        CHECK(failure(sample, size).status == ACHAR_E_CORRUPT);
    achar_error err = failure("NN\xff.", 4);
    CHECK(err.offset == 2);
    CHECK_CONTAINS(err.message, "0xff");
    err = failure("\x8e\xff\xff\xff\xff\xff\xff\xff\xff.", 10);
    CHECK_CONTAINS(err.message, "BINBYTES8");
    CHECK(failure("\x95\x02\0\0\0\0\0\0\0.", 10).status == ACHAR_E_CORRUPT);
    CHECK(failure("Np-1\n.", 6).offset == 1);
    CHECK(failure("\x80\x06N.", 4).status == ACHAR_E_UNSUPPORTED);
}

static bool decimal(const char *text, int64_t *value)
{
    return achar_op_decimal((const uint8_t *)text, strlen(text), value);
}

static void test_decimals(void)
{
    int64_t value;
    CHECK(decimal("-9223372036854775808L", &value) && value == INT64_MIN);
    CHECK(!decimal("9223372036854775808", &value));
    CHECK(!decimal("", &value) && !decimal("-", &value) && !decimal("1x", &value));
}

int main(void)
{
    test_operands();
    test_failures();
    test_decimals();
    return 0;
}
