#include "formats/pickle/probe.h"

#include "base/checked.h"
#include "formats/pickle/compressed.h"
#include "syntax/pickle/read.h"

enum {
    CONVINCING_OPCODES = 16
};

/* Whether a file without a memo, which ends with this value, was meant as a pickle. Words such as
 * "Mrs." are valid opcodes too. */
static bool is_plausible(const achar_value *root, achar_text file, size_t used)
{
    size_t letters = 0;
    while (letters < used && file.data[letters] >= ' ' && file.data[letters] <= '~')
        letters++;
    bool is_word = letters == used && used > strlen("KA.");
    bool is_all = used == file.size || (used + 1 == file.size && file.data[used] == '\n');
    return root->kind == ACHAR_VALUE_OBJECT ||
           (is_all && (!is_word || root->kind >= ACHAR_VALUE_TUPLE) && !achar_value_is_text(root));
}

/* Protocols 0 and 1 have no magic number. A pickler memoizes its first value of any size, as 0 or
 * as 1, which no text does by chance. Nor does text start a container and go on with opcodes. */
static bool starts_without_magic(achar_text head)
{
    achar_pickle pickle = {0};
    achar_machine *machine = achar_machine_new(&pickle, head.size);
    achar_op_reader ops = achar_op_reader_over(head.data, head.size);
    achar_op op = {0};
    bool found = false, is_container = head.data[0] && strchr("(]}", head.data[0]);
    size_t count = 0;
    while (machine && !found && op.code != ACHAR_OP_STOP &&
           achar_op_next(&ops, &op, NULL) == ACHAR_OK &&
           achar_machine_step(machine, &op, 0, NULL) == ACHAR_OK) {
        if (op.code == ACHAR_OP_PUT || op.code == ACHAR_OP_BINPUT)
            found = op.number <= 1;
        else if (op.code == ACHAR_OP_STOP)
            found = is_plausible(achar_machine_top(machine), head, achar_op_consumed(&ops));
        else if (op.code != ACHAR_OP_MARK)
            found = is_container && ++count == CONVINCING_OPCODES;
    }
    achar_machine_free(machine);
    achar_pickle_free(&pickle);
    return found;
}

static bool starts_pickle(const unsigned char *head, size_t size)
{
    static const char legacy_torch[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    if (head[0] != ACHAR_OP_PROTO)
        return starts_without_magic((achar_text){(const char *)head, size});
    return head[1] >= 2 && head[1] <= ACHAR_PICKLE_HIGHEST_PROTOCOL && achar_op_name(head[2]) &&
           memcmp(head, legacy_torch, strlen(legacy_torch)) != 0;
}

bool achar_starts_old_joblib(const unsigned char *head)
{
    return memcmp(head, "ZF0x", strlen("ZF0x")) == 0;
}

bool achar_pickle_probe(const achar_reader *reader)
{
    size_t size = achar_min(reader->input.size, ACHAR_HEAD_SIZE);
    if (!achar_starts_compressed(reader->head))
        return !reader->is_zip &&
               (starts_pickle(reader->head, size) || achar_starts_old_joblib(reader->head));
    unsigned char head[ACHAR_HEAD_SIZE] = {0};
    return starts_pickle(head, achar_inflate_head(reader->head, size, head, sizeof head));
}
