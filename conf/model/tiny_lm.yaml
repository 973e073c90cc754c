# A small transformer over bytes, for data=corpus.
_target_: bistable.plugins.language.tiny_lm.TinyLM
vocabulary: 256  # the number of token ids; a data.tokenizer needs more
width: 64  # the size of the embeddings
layers: 1  # the number of layers, each with attention and an MLP
heads: 4  # the number of attention heads, which must divide the width
dropout: 0.0  # the dropout rate after attention and after the MLP
