train: null  # the CSV, TSV, Parquet or Excel file whose labels may be wrong
val: null  # the CSV, TSV, Parquet or Excel file whose labels are trusted
test: null  # the CSV, TSV, Parquet or Excel file for the final scores (optional)
label: null  # the column of classes
id: null  # the column that names the rows; without one they go by their place
trusted: null  # a column of `train` that marks trusted rows, in place of `val`
task: null  # regression predicts numbers; null and classification predict classes
text: null  # a column of free text
embed: null  # a sentence-transformers model for `text`; null uses TF-IDF
drop: []  # columns to ignore
decimal: null  # point or comma, for a file that does not show what 1,234 means
sheet: null  # the Excel sheet; null is the first that has the label column
holdout: 0.2  # with no trusted samples, the random share of `train` that stands in for them
n_train: null  # how many training samples to use; null is all of them
n_val: null  # the same for trusted samples
n_test: null  # the same for test samples
noise: 0.0  # users' labels stay as they are
source:  # reads the files as docs/data-files.md describes
  _target_: bistable.ingest.table.reader.read_table
  train: ${data.train}
  val: ${data.val}
  test: ${data.test}
  label: ${data.label}
  id: ${data.id}
  trusted: ${data.trusted}
  drop: ${data.drop}
  decimal: ${data.decimal}
  sheet: ${data.sheet}
  task: ${data.task}
  text: ${data.text}
  embed: ${data.embed}
  root: ${data.root}
  holdout: ${data.holdout}
  seed: ${seed}
