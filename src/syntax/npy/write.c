#include "syntax/npy/write.h"

#include <string.h>

#include "base/cursor.h"
#include "syntax/npz.h"

enum {
    MAGIC_SIZE = 8,
    MOST_BESIDE_DESCR = 2048
};

static bool is_ascii(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text >= 0x80)
            return false;
    return true;
}

void achar_npy_put_header(achar_buffer *out, const achar_dtype *dtype, const uint64_t *shape,
                          size_t ndim, bool fortran)
{
    bool fits_version_1 = strlen(dtype->descr) <= UINT16_MAX - MOST_BESIDE_DESCR;
    unsigned version = !is_ascii(dtype->descr) ? 3 : fits_version_1 ? 1 : 2;
    size_t start = out->size, length_width = version == 1 ? 2 : 4;

    achar_buffer_put_text(out, "\x93NUMPY");
    achar_buffer_put_le(out, version, 2);
    achar_buffer_fill(out, 0, length_width);
    achar_buffer_put_text(out, "{'descr': ");
    achar_buffer_put_text(out, dtype->descr);
    achar_buffer_put_text(out, fortran ? ", 'fortran_order': True" : ", 'fortran_order': False");
    achar_buffer_put_text(out, ", 'shape': (");
    for (size_t i = 0; i < ndim; i++) {
        if (i)
            achar_buffer_put_text(out, ", ");
        achar_buffer_put_decimal(out, shape[i]);
    }
    achar_buffer_put_text(out, ndim == 1 ? ",), }" : "), }");
    achar_buffer_fill(out, ' ', -(out->size + 1 - start) % ACHAR_DATA_ALIGNMENT);
    achar_buffer_put_byte(out, '\n');
    if (!out->failed)
        achar_store_le(out->data + start + MAGIC_SIZE,
                       out->size - start - MAGIC_SIZE - length_width, length_width);
}
