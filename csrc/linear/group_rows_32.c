#undef MF_REAL_BITS
#define MF_REAL_BITS 32

#include "linear/group_rows.c"
