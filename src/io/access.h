/* Works out who may read an output, from the files that it is made from or stands in for. */
#ifndef ACHAR_IO_ACCESS_H
#define ACHAR_IO_ACCESS_H

#include <sys/types.h>

/* Who may read a file that is not readable by everyone. */
typedef struct achar_access {
    uid_t owner;
    gid_t group;  /* (gid_t)-1 if only the owner may */
    mode_t umask; /* the bits that a new file lacks */
} achar_access;

/* Narrows `access`, which is NULL for everyone, to those who may also read the open file `fd`, or
 * to the owner if that is -1. Returns `access` if the file is public, and otherwise fills and
 * returns `room`, which may be `access`. The process's umask is not included. */
const achar_access *achar_access_narrow(const achar_access *access, int fd, achar_access *room);

#endif
