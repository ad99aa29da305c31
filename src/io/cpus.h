/* How much of the machine this process may use. */
#ifndef ACHAR_IO_CPUS_H
#define ACHAR_IO_CPUS_H

/* At least 1. Asked afresh each time, since affinity changes in forked workers. */
unsigned achar_usable_cpus(void);

/* The tightest CPU quota, rounded up, on the control groups listed in the file `membership` and on
 * their parents under `root`. UINT_MAX if there is none. */
unsigned achar_cgroup_cpus(const char *membership, const char *root);

#endif
