/* The positions of the fields of achar._arrays.view.View. */
#ifndef ACHAR_EXT_VIEW_FIELDS_H
#define ACHAR_EXT_VIEW_FIELDS_H

enum {
    VIEW_OWNER,
    VIEW_KIND,
    VIEW_DTYPE,
    VIEW_ADDRESS,
    VIEW_SHAPE,
    VIEW_STRIDES,
    VIEW_NBYTES,
    VIEW_DEVICE,
    VIEW_CONJUGATE,
    VIEW_NEGATIVE,
    VIEW_READ_ONLY,
    VIEW_STORAGE,
    VIEW_FIELDS,
};

#endif
