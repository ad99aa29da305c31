/* Estimates the memory that a pickle and its objects take in Python, without making any. */
#ifndef ACHAR_SYNTAX_PICKLE_LOADED_SIZE_H
#define ACHAR_SYNTAX_PICKLE_LOADED_SIZE_H

#include <stddef.h>
#include <stdint.h>

/* A damaged pickle counts up to the damage. */
uint64_t achar_pickle_loaded_size(const void *bytes, size_t size);

#endif
