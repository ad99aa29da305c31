/* A budget bounds the heap memory that a thread takes while it reads files, by the size of those
 * files. Once a request has failed, for this reason or another, all that follow in the budget fail
 * too, so no work goes on with a part missing. */
#ifndef ACHAR_BASE_BUDGET_H
#define ACHAR_BASE_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

#include "achar.h"

/* The limit is this many MiB, or as many as the environment's ACHAR_MEMORY_MIB gives, and this many
 * bytes for each byte of the files. */
#define ACHAR_BUDGET_MIB 384U
#define ACHAR_BUDGET_PER_BYTE 256U

/* Begins the calling thread's budget. If it has one already, that one goes on. */
void achar_budget_begin(void);

/* Raises the limit by a file's share. A file counts once, under however many names it is opened.
 * `fd` is -1 for bytes that have no descriptor. Without a budget this does nothing. */
void achar_budget_add_file(int fd, uint64_t size);

/* The size of the files that have been added. */
uint64_t achar_budget_file_bytes(void);

/* Returns `status`, unless a request has failed. That gives ACHAR_E_LIMIT if it was past the limit,
 * and otherwise ACHAR_E_MEMORY. */
achar_status achar_budget_check(achar_status status, achar_error *err);

/* Matches achar_budget_begin, and returns as achar_budget_check does. */
achar_status achar_budget_end(achar_status status, achar_error *err);

/* For an allocator. It asks before it takes `size` more bytes, and then charges what it took, or
 * notes that the system refused. Freeing is a negative charge. */
bool achar_budget_allows(uint64_t size);
void achar_budget_charge(int64_t size);
void achar_budget_note_failure(void);

/* The sum of this thread's charges. A thread that joins a worker takes over the worker's. */
int64_t achar_budget_held(void);

#endif
