/* Reads a torch file that lies inside a file of another format. What is needed of it is copied into
 * the outer reader's table, so a nested file costs little once it is closed. */
#ifndef ACHAR_READ_NESTED_H
#define ACHAR_READ_NESTED_H

#include "read/reader.h"

/* The caller sets `outer` and `place`. It must not move while it is open. */
typedef struct achar_nested {
    achar_reader *outer;
    achar_member place; /* its `offset` and `size` in the input that `outer` has for this member */
    achar_reader *reader;
} achar_nested;

/* Fails with ACHAR_E_FORMAT unless it is a torch file. The caller closes `reader`, whatever the
 * status. */
achar_status achar_nested_open(achar_nested *nested, achar_error *err);

/* Adds the member of one of its entries to the outer table, and describes the entry there, without
 * a name. */
achar_status achar_nested_copy_entry(const achar_nested *nested, const achar_entry *entry,
                                     achar_entry *copy, achar_error *err);

/* Adds the tensors of the file at `place` to the reader, as `prefix.name`, and its pickle as the
 * attachment `prefix`. A file that is one tensor names it `prefix`. The prefix may be empty, and
 * lives as long as the reader. Fails as achar_nested_open does. */
achar_status achar_adopt_range(achar_reader *reader, achar_member place, const char *prefix,
                               achar_error *err);

/* The same for a member of the reader's ZIP. */
achar_status achar_adopt_member(achar_reader *reader, size_t member, const char *prefix,
                                achar_error *err);

achar_status achar_reader_attach(achar_reader *reader, const char *name, size_t member,
                                 achar_error *err);

#endif
