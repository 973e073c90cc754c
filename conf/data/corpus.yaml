# @package _global_
# Text from several sources, and a target to mix them for. docs/sources.md describes the files.
defaults:
  - override /model: tiny_lm

swap: false
data:
  train: null  # a folder with a file or sub-folder for each source, or a table
  val: null  # the target: a text file, a folder or a table
  test: null  # more of the target, for the final scores (optional)
  text: null  # a table's column of text, or a nested field such as page.body; null is `text`
  group: null  # the training table's column of sources, or a nested field such as meta.source
  document: null  # a column that names each row's document; without one, each row is one
  window: 32  # the tokens of one sample
  tokenizer: ${oc.select:model.name,null}  # on the Hugging Face Hub, or a folder; null takes bytes
  special_tokens: true  # a tokenizer's start token begins each window, and its end token ends a document
  json_lines: true  # a file is JSON Lines if its first line is such a record, whatever its ending
  skip: [README, README.md, README.rst, README.txt, LICENSE, LICENSE.md, LICENSE.txt, dataset_info*.json]  # files in folders that are no text to learn
  max_windows: {train: 2000000, val: 4096, test: 4096}  # a longer text gives so many, evenly spread
  encoding: null  # such as cp1251; null reads UTF-8, UTF-16 and Windows-1252
  separator: null  # of a table's cells; null finds it
  header: null  # as for data=table
  quotes: null  # as for data=table
  sheet: null  # of a workbook
  verbatim: false  # true takes sources' names as written, and leaves accents as they are encoded
  allow: []  # doubts about the data to overrule, such as [copies]; a refusal names its own
  n_train: null  # how many training windows each repeat draws; null is all of them
  n_val: null  # the same for the target
  n_test: null  # the same for test windows
  noise: 0.0  # text stays as it is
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
