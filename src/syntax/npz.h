/* How NPY files lie in a ZIP: the suffix of their names, and how achar aligns their data. */
#ifndef ACHAR_SYNTAX_NPZ_H
#define ACHAR_SYNTAX_NPZ_H

#define ACHAR_MEMBER_SUFFIX ".npy"
#define ACHAR_DATA_ALIGNMENT 64

#endif
