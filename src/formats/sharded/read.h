/* Reading an index and the files that it names: a distributed checkpoint or a sharded model. */
#ifndef ACHAR_FORMATS_SHARDED_READ_H
#define ACHAR_FORMATS_SHARDED_READ_H

#include "read/format.h"

bool achar_distributed_probe(const achar_reader *reader);
achar_status achar_distributed_read_index(achar_reader *reader, achar_error *err);

bool achar_shards_probe(const achar_reader *reader);
achar_status achar_shards_read_index(achar_reader *reader, achar_error *err);

#endif
