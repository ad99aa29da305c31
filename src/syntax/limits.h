/* What a file may ask of a reader. Each limit is far above real use and is listed in
 * docs/internals/format.md. Past one, a file is refused with ACHAR_E_LIMIT and a message that names
 * it. base/budget.h has the limit on memory. */
#ifndef ACHAR_SYNTAX_LIMITS_H
#define ACHAR_SYNTAX_LIMITS_H

#include <stdint.h>

#define ACHAR_LIMIT_TENSORS 10000000U
#define ACHAR_LIMIT_SHARDS 10000U

/* Comparisons, for each part of a distributed tensor, to see that none overlap. */
#define ACHAR_LIMIT_TILE_STEPS 1024U

/* In bytes. */
#define ACHAR_LIMIT_ZIP_DIRECTORY (UINT64_C(1) << 30)
#define ACHAR_LIMIT_MANIFEST (UINT64_C(1) << 30)
#define ACHAR_LIMIT_SAFETENSORS_HEADER UINT64_C(100000000)
#define ACHAR_LIMIT_SHARD_INDEX UINT64_C(100000000)
#define ACHAR_LIMIT_NPY_HEADER (UINT64_C(1) << 20)

#define ACHAR_LIMIT_JSON_DEPTH 1024U

/* A compressed plain pickle may inflate to this many times its stored size, or to
 * ACHAR_LIMIT_INFLATION_FLOOR bytes if that is more. */
#define ACHAR_LIMIT_INFLATION 100U
#define ACHAR_LIMIT_INFLATION_FLOOR (UINT64_C(1) << 30)

/* Following and naming a pickle's references may take ACHAR_LIMIT_PATH_STEPS steps for each byte of
 * the pickle, plus the fixed allowance below. */
#define ACHAR_LIMIT_PATH_STEPS 8U
#define ACHAR_LIMIT_PATH_STEPS_FLOOR 16000000U

/* A TorchScript file's classes, and the bytes in the path of the code that defines one. */
#define ACHAR_LIMIT_SCRIPT_CLASSES 100000U
#define ACHAR_LIMIT_SCRIPT_PATH 1024U

/* A view that repeats its storage, as a stride of 0 does, may describe this many times the bytes
 * that it spans, or ACHAR_LIMIT_EXPANSION_FLOOR bytes if that is more. The limit applies when its
 * values are read out, not when it is listed or loaded as a view. */
#define ACHAR_LIMIT_EXPANSION 1024U
#define ACHAR_LIMIT_EXPANSION_FLOOR (UINT64_C(1) << 30)

#endif
