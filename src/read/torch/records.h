/* Reads the ZIP files that torch writes. Their members, or records, lie in one folder of any name.
 */
#ifndef ACHAR_READ_TORCH_RECORDS_H
#define ACHAR_READ_TORCH_RECORDS_H

#include "read/reader.h"

/* Returns what follows `start` in the member's name within the folder, or NULL. */
const char *achar_torch_record_name(const achar_reader *reader, size_t member, const char *start);

/* Returns the record's member, or ACHAR_NONE. Takes time in proportion to the number of members. */
size_t achar_torch_find_record(const achar_reader *reader, const char *name);

/* Maps the rest of each name that has this `start` to its member. False when memory runs out. */
bool achar_torch_map_records(const achar_reader *reader, const char *start, achar_map *records);

/* torch writes a CRC of 0 for every member if it is told to skip checksums, and for every storage
 * if it is told to leave their data to be filled in later. */
void achar_torch_forget_blank_checksums(achar_table *table);

/* Learns whether the file has checksums, and reads its byte order if it has one. */
achar_status achar_torch_read_settings(achar_reader *reader, bool *big_endian, achar_error *err);

/* Attaches a torch file to the reader. `pickle` names a record that it has, and the names of that
 * pickle's storages start with `storages`. */
achar_status achar_torch_read_records(achar_reader *reader, const char *pickle,
                                      const char *storages, achar_error *err);

#endif
