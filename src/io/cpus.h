/* Counts the CPUs that this process may use. */
#ifndef ACHAR_IO_CPUS_H
#define ACHAR_IO_CPUS_H

/* Returns at least 1. Not cached, since a forked worker may have another affinity. */
unsigned achar_usable_cpus(void);

/* The tightest CPU quota, rounded up, on the control groups listed in the file `membership` and on
 * their parents under `root`. UINT_MAX if there is none. */
unsigned achar_cgroup_cpus(const char *membership, const char *root);

#endif
