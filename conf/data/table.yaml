defaults: [/own_files, _self_]  # five folds, and no test set unless one is given

train: null  # the table whose labels may be wrong
val: null  # the table whose labels are trusted
test: null  # the table for the final scores (optional)
label: null  # the column of classes
id: null  # the column that names the rows; without one they go by their place
trusted: null  # a column of `train` that marks trusted rows, in place of `val`
group: null  # a column of `train` that names each row's source, for problem=source_weights
document: null  # a column that says which rows belong together, such as the patient's
task: null  # regression predicts numbers; null and classification predict classes
text: null  # a column of free text
embed: null  # a sentence-transformers model for `text`; null uses TF-IDF
drop: []  # columns to ignore
keep: []  # columns to use although they look like ids or counters
categorical: []  # columns of codes, whose values are categories even if they are numbers
encoding: null  # of a text file, such as cp1251; null reads UTF-8, UTF-16 and Windows-1252
separator: null  # comma, semicolon, tab, bar, space or any one character; null finds it
header: null  # true, false or the header's line; null finds it, and skips units and totals
quotes: null  # false reads " as text, true trusts it to enclose cells; null checks that it does
decimal: null  # point or comma, for a file that does not show what 1,234 means
sheet: null  # the Excel sheet, or {train:A,val:B}; null is the one that has the label column
verbatim: false  # true takes labels and categories as written, so that a and A differ
allow: []  # doubts about the data to overrule, such as [extremes,copies]; a refusal names its own
holdout: 0.2  # with no trusted samples, the random share of `train` that stands in for them
n_train: null  # how many training samples to use; null is all of them
n_val: null  # the same for trusted samples
n_test: null  # the same for test samples
noise: 0.0  # users' labels stay as they are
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
