#include "base/memory.h"
#include "check.h"
#include "syntax/pickle/write.h"

static achar_error err;

#define READ(pickle, literal) achar_pickle_read(pickle, literal, sizeof(literal) - 1, &err)

/* Runs `check` on a stream's values, and on those of the stream that they are written back as. */
static void check_both_ways(const char *stream, size_t size, void (*check)(achar_pickle *))
{
    achar_pickle first, second;
    achar_buffer written = {0};
    CHECK_OK(achar_pickle_read(&first, stream, size, &err), err);
    CHECK(first.size == size);
    check(&first);
    CHECK_OK(achar_pickle_write(&first, first.root, &written, &err), err);
    CHECK_OK(achar_pickle_read(&second, written.data, written.size, &err), err);
    check(&second);
    achar_pickle_free(&first);
    achar_pickle_free(&second);
    achar_buffer_free(&written);
}

#define CHECK_STREAM(literal, check) check_both_ways(literal, sizeof(literal) - 1, check)

static void has_text_atoms(achar_pickle *pickle)
{
    achar_value **at = pickle->root->items.at;
    CHECK(at[0]->kind == ACHAR_VALUE_BOOL && at[0]->integer == 1);
    CHECK(at[1]->kind == ACHAR_VALUE_INT && at[1]->integer == -7);
    CHECK(at[2]->kind == ACHAR_VALUE_DECIMAL_INT && at[2]->text.size == 20);
    CHECK(at[3]->real == 2.5);
    CHECK(at[4]->kind == ACHAR_VALUE_OLD_STR && achar_value_is_string(at[4], "a\n\xff'A\\q"));
    CHECK(achar_value_is_string(at[5], "\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\\n"));
}

static void has_long_ints(achar_pickle *pickle)
{
    achar_value **at = pickle->root->items.at;
    CHECK(at[0]->integer == -2);
    CHECK(at[1]->kind == ACHAR_VALUE_INT && at[1]->integer == INT64_MIN);
    CHECK(at[2]->kind == ACHAR_VALUE_BIG_INT);
}

static void is_tuple_in_its_own_list(achar_pickle *pickle)
{
    CHECK(pickle->root->kind == ACHAR_VALUE_TUPLE);
    CHECK(achar_value_item(achar_value_item(pickle->root, 0), 0) == pickle->root);
}

static void is_object_with_setter(achar_pickle *pickle)
{
    CHECK(achar_value_is_call_of(pickle->root, "m", "C"));
    CHECK(achar_value_attribute(pickle->root, "me") == pickle->root);
    CHECK(pickle->globals.count == 2 && pickle->stray_calls.count == 0);
}

static void is_ordered_dict(achar_pickle *pickle)
{
    CHECK(achar_value_get(pickle->root, "k")->integer == 5);
    CHECK(!achar_value_argument(pickle->root, 0));
}

#define WITH_SETTER "\x80\2cm\nC\n)\x81q\0cm\nset\nh\0}U\2meh\0s\x86R0."

static void test_values(void)
{
    CHECK_STREAM("(I01\nL-7L\nL18446744073709551616L\nF2.5\nS'a\\n\\xff\\'\\101\\q'\n"
                 "V\xe9\\u20ac\\U0001F600\\n\nt.",
                 has_text_atoms);
    CHECK_STREAM("\x8a\1\xfe\x8a\11\0\0\0\0\0\0\0\x80\xff\x8a\11\0\0\0\0\0\0\0\x80\0\x87.",
                 has_long_ints);
    CHECK_STREAM("\x80\2]q\0h\0\x85q\1a0h\1.", is_tuple_in_its_own_list);
    CHECK_STREAM(WITH_SETTER, is_object_with_setter);
    CHECK_STREAM("ccollections\nOrderedDict\n]](U\1kK\5ea\x85R.", is_ordered_dict);
}

static void test_depth_costs_no_stack(void)
{
    enum {
        DEPTH = 300000
    };
    achar_buffer stream = {0}, written = {0};
    achar_buffer_fill(&stream, ']', DEPTH);
    achar_buffer_fill(&stream, 'a', DEPTH - 1);
    achar_buffer_put_byte(&stream, '.');
    achar_pickle pickle;
    CHECK_OK(achar_pickle_read(&pickle, stream.data, stream.size, &err), err);
    CHECK(pickle.value_count == DEPTH);
    CHECK_OK(achar_pickle_write(&pickle, pickle.root, &written, &err), err);
    achar_pickle_free(&pickle);
    achar_buffer_free(&stream);
    achar_buffer_free(&written);
}

#define CHECK_REFUSED(literal, at, words)                                                          \
    do {                                                                                           \
        achar_pickle refused;                                                                      \
        CHECK(READ(&refused, literal) == ACHAR_E_CORRUPT && err.offset == (at));                   \
        CHECK_CONTAINS(err.message, words);                                                        \
    } while (0)

static void test_refusals(void)
{
    CHECK_REFUSED(".", 0, "too few values");
    CHECK_REFUSED("N(\x85.", 2, "too few values");
    CHECK_REFUSED("Nt.", 1, "no MARK");
    CHECK_REFUSED("}(Nu.", 3, "key without a value");
    CHECK_REFUSED("}Na.", 2, "wrong kind");
    CHECK_REFUSED("cm\nC\nNb.", 6, "did not construct");
    CHECK_REFUSED("cm\nC\nNR.", 6, "not a tuple");
    CHECK_REFUSED("Nr\xff\xff\xff\x7f.", 1, "memo index");
    CHECK_REFUSED("h\3.", 0, "never stored");
    CHECK_REFUSED("S'a\n.", 0, "bad operand");
    CHECK_REFUSED("N", 1, "before its STOP");

    achar_pickle pickle;
    achar_buffer written = {0};
    CHECK_OK(READ(&pickle, "cm\nf\n)R0N."), err);
    CHECK(achar_pickle_write(&pickle, pickle.root, &written, &err) == ACHAR_E_UNSUPPORTED);
    achar_pickle_free(&pickle);
}

static int allocations_left;

static bool runs_out(void)
{
    return allocations_left-- <= 0;
}

static void test_running_out_of_memory(void)
{
    achar_refuse_allocation = runs_out;
    achar_status status = ACHAR_E_MEMORY;
    for (int allowed = 0; status == ACHAR_E_MEMORY; allowed++) {
        achar_pickle pickle;
        achar_buffer written = {0};
        allocations_left = allowed;
        status = READ(&pickle, WITH_SETTER);
        if (status == ACHAR_OK)
            status = achar_pickle_write(&pickle, pickle.root, &written, &err);
        achar_pickle_free(&pickle);
        achar_buffer_free(&written);
    }
    CHECK(status == ACHAR_OK);
    achar_refuse_allocation = NULL;
}

int main(void)
{
    test_values();
    test_depth_costs_no_stack();
    test_refusals();
    test_running_out_of_memory();
    return 0;
}
