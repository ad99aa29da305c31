/* Reads and edits the small files that lie beside a model's weights, such as config.json. */
#ifndef ACHAR_OPS_EXPORT_CONFIG_H
#define ACHAR_OPS_EXPORT_CONFIG_H

#include "base/buffer.h"
#include "base/text.h"
#include "tensor/dtype.h"

#define ACHAR_CONFIG "config.json"
#define ACHAR_ADAPTER_CONFIG "adapter_config.json"

/* Joins a folder and a name in `arena`. NULL when memory runs out. */
const char *achar_path_in(const char *folder, const char *name, achar_arena *arena);

/* Reads a whole file into `arena`. `text->data` is NULL if there is no such file. */
achar_status achar_config_read(achar_text *text, const char *path, achar_arena *arena,
                               achar_error *err);

/* Fails with ACHAR_E_ARGUMENT unless the text is a JSON object. `what` names it. */
achar_status achar_check_json_object(achar_text text, const char *what, achar_error *err);

/* Python writes NaN and Infinity, which JSON lacks. Sets `*config` to a copy of `text` in `arena`
 * that has an empty array of the same length for each. */
achar_status achar_config_as_json(achar_text *config, achar_text text, achar_arena *arena,
                                  achar_error *err);

/* In the rest, `config` is such a copy or has NULL for its `data`. */

bool achar_config_is_of_transformers(achar_text config);

/* Whether it is of transformers, diffusers or timm. */
bool achar_config_names_library(achar_text config);

/* The type that the model is loaded as, or NULL if the configuration states none. */
const achar_dtype *achar_config_dtype(achar_text config);

/* Appends `text`, which `config` was made from, with `dtype` as the type of the model and of its
 * parts. No other byte changes. */
void achar_config_put_with_dtype(achar_buffer *out, achar_text config, achar_text text,
                                 const achar_dtype *dtype);

/* The size of the vocabulary if transformers ties the model's embeddings on loading, or else 0. */
uint64_t achar_config_tied_vocabulary(achar_text config);

#endif
