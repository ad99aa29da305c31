/* What a file may ask of a reader. Each limit is far above real use and is listed in
 * docs/format.md. Past one, a file is refused with ACHAR_E_LIMIT and a message that names it. */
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

/* For a pickle that is read as inert values. */
#define ACHAR_LIMIT_PICKLE_VALUES 200000000U

/* A torch file's pickle: its bytes, how many times its stored size it may inflate to once it is
 * past 16 MiB, and how deep it may nest. */
#define ACHAR_LIMIT_TORCH_PICKLE (UINT64_C(1) << 32)
#define ACHAR_LIMIT_TORCH_PICKLE_INFLATION 100U
#define ACHAR_LIMIT_TORCH_DEPTH 10000U

/* A compressed plain pickle may inflate to this many times its stored size, or to
 * ACHAR_LIMIT_INFLATION_FLOOR bytes if that is more. The same ratio, with the other two floors,
 * bounds its opcodes, and its bytes outside arrays, which are held in memory. */
#define ACHAR_LIMIT_INFLATION 100U
#define ACHAR_LIMIT_INFLATION_FLOOR (UINT64_C(1) << 30)
#define ACHAR_LIMIT_INFLATED_OPCODES_FLOOR (UINT64_C(1) << 24)
#define ACHAR_LIMIT_INFLATED_HELD_FLOOR (UINT64_C(1) << 27)

/* Shared references give a pickle more paths than values. Following and naming them may take
 * ACHAR_LIMIT_PATH_STEPS steps for each byte of the pickle, plus the fixed allowance below. */
#define ACHAR_LIMIT_PATH_STEPS 2U
#define ACHAR_LIMIT_PATH_STEPS_FLOOR 4000000U

/* A TorchScript file's classes, and the bytes in the path of the code that defines one. */
#define ACHAR_LIMIT_SCRIPT_CLASSES 100000U
#define ACHAR_LIMIT_SCRIPT_PATH 1024U

/* The names of the tensors in a nested file, in bytes for each byte of that file. */
#define ACHAR_LIMIT_NESTED_NAMES 16U

/* A view that repeats its storage, as a stride of 0 does, may describe this many times the bytes
 * that it spans, or ACHAR_LIMIT_EXPANSION_FLOOR bytes if that is more. The limit applies when its
 * values are read out, not when it is listed or loaded as a view. */
#define ACHAR_LIMIT_EXPANSION 1024U
#define ACHAR_LIMIT_EXPANSION_FLOOR (UINT64_C(1) << 30)

#endif
