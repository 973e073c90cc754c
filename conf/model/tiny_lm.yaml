# A small transformer over bytes, for data=corpus.
_target_: bistable.plugins.language.tiny_lm.TinyLM
vocabulary: 256  # the number of token ids; more with a data.tokenizer
width: 64  # of the embeddings
layers: 1  # each has attention and a perceptron
heads: 4  # of attention; they divide the width
dropout: 0.0  # after attention and after the perceptron
