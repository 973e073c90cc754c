# Your own data, as tables.
defaults: [/own_files, _self_]  # five folds, and no test set unless one is given

train: null  # the table whose labels may be wrong
val: null  # the table whose labels are trusted
test: null  # the table for the final scores (optional)
label: null  # the column of classes
id: null  # the column that names the rows; null names them by their position
trusted: null  # a column of `train` that marks trusted rows, in place of `val`
group: null  # a column of `train` that names each row's source, for problem=source_weights
document: null  # a column that says which rows belong together, such as patients' ids
task: null  # classification or regression; null is classification
text: null  # a column of free text
embed: null  # a sentence-transformers model for `text`; null uses TF-IDF
drop: []  # columns to ignore
keep: []  # columns to use although they look like ids or counters
categorical: []  # columns of codes, whose values are categories even if they are numbers
encoding: null  # a text file's encoding, such as cp1251; null reads UTF-8, UTF-16 and Windows-1252
separator: null  # comma, semicolon, tab, bar, space or any one character; null detects it
header: null  # true, false or the header's line; null detects it, and skips units and totals
quotes: null  # whether " encloses cells (true) or is text (false); null checks that it encloses
decimal: null  # point or comma, for a file in which a number like 1,234 is ambiguous
sheet: null  # the Excel sheet, or {train:A,val:B}; null is the one that has the label column
verbatim: false  # true takes labels and categories as written, so that a and A differ
allow: []  # checks of the data to overrule, as their errors name them, such as [extremes,copies]
holdout: 0.2  # if nothing is trusted, the random fraction of `train` that is used as `val`
n_train: null  # how many training samples to use; null is all of them
n_val: null  # how many trusted samples to use; null is all of them
n_test: null  # how many test samples to use; null is all of them
noise: 0.0  # the fraction of training labels to redraw; 0 leaves your labels as they are
source:  # reads the files as docs/data-files.md describes
  _target_: bistable.plugins.files.table.reader.read_table
  seed: ${seed}
  train: ${data.train}
  val: ${data.val}
  test: ${data.test}
  label: ${data.label}
  id: ${data.id}
  trusted: ${data.trusted}
  group: ${data.group}
  document: ${data.document}
  task: ${data.task}
  text: ${data.text}
  embed: ${data.embed}
  drop: ${data.drop}
  keep: ${data.keep}
  categorical: ${data.categorical}
  encoding: ${data.encoding}
  separator: ${data.separator}
  header: ${data.header}
  quotes: ${data.quotes}
  decimal: ${data.decimal}
  sheet: ${data.sheet}
  verbatim: ${data.verbatim}
  allow: ${data.allow}
  holdout: ${data.holdout}
  root: ${data.root}
