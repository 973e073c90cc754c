# @package _global_
# Text from several sources, and a target text that their mixture should suit. docs/sources.md
# describes the files.
defaults:
  - override /model: tiny_lm

swap: false
data:
  train: null  # a folder with a file or sub-folder for each source, or a table
  val: null  # the target: a text file, a folder or a table
  test: null  # more text of the target's kind, for the final scores (optional)
  text: null  # a table's column of text, or a nested field such as page.body; null is `text`
  group: null  # the training table's column of sources, or a nested field such as meta.source
  document: null  # a column that names each row's document; without one, each row is one
  window: 32  # the number of tokens in one sample
  # The tokenizer is a name on the Hugging Face Hub, or a folder. By default it is model.name.
  tokenizer: ${oc.select:model.name,null}  # null takes bytes as tokens
  special_tokens: true  # begin windows with the start token, and end documents with the end token
  json_lines: true  # read a file as JSON Lines if its first line is a record, whatever its suffix
  skip: [README, README.md, README.rst, README.txt, LICENSE, LICENSE.md, LICENSE.txt, dataset_info*.json]  # the files in a folder that are not read as text
  # The most windows that are read for each set.
  max_windows: {train: 2000000, val: 4096, test: 4096}  # a longer text is sampled evenly
  encoding: null  # the files' encoding, such as cp1251; null reads UTF-8, UTF-16 and Windows-1252
  separator: null  # the character between a table's cells; null detects it
  header: null  # as for data=table
  quotes: null  # as for data=table
  sheet: null  # the sheet of an Excel workbook
  verbatim: false  # true takes sources' names as written, and leaves accents as they are encoded
  allow: []  # checks of the data to overrule, as their errors name them, such as [copies]
  n_train: null  # how many training windows each repeat draws; null is all of them
  n_val: null  # how many windows of the target to use; null is all of them
  n_test: null  # how many test windows to use; null is all of them
  noise: 0.0  # no label noise, since text has no labels
  source:  # reads the files as docs/sources.md describes
    _target_: bistable.plugins.language.corpus.reader.read_corpus
    train: ${data.train}
    val: ${data.val}
    test: ${data.test}
    text: ${data.text}
    group: ${data.group}
    document: ${data.document}
    window: ${data.window}
    tokenizer: ${data.tokenizer}
    special_tokens: ${data.special_tokens}
    json_lines: ${data.json_lines}
    skip: ${data.skip}
    max_windows: ${data.max_windows}
    encoding: ${data.encoding}
    separator: ${data.separator}
    header: ${data.header}
    quotes: ${data.quotes}
    sheet: ${data.sheet}
    verbatim: ${data.verbatim}
    allow: ${data.allow}
    root: ${data.root}
