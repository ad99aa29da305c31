/* Counts the CPUs that this process may use. */
#ifndef ACHAR_IO_CPUS_H
#define ACHAR_IO_CPUS_H

#include <stdint.h>

/* Returns at least 1. Not cached, since a forked worker may have another affinity. */
unsigned achar_usable_cpus(void);

/* This process's part of a node's CPUs, if torchrun or mpirun says how many ranks are there. Often
 * only one of them is saving, so each keeps a few however many they are. */
uint64_t achar_rank_share(uint64_t cpus);

/* The tightest CPU quota, rounded up, on the control groups listed in the file `membership` and on
 * their parents under `root`. UINT_MAX if there is none. */
unsigned achar_cgroup_cpus(const char *membership, const char *root);

#endif
