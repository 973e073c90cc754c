"""The package's own metrics, by the direction in which they are better."""

BETTER = {
    "maximize": "auroc|gain",
    "minimize": "(train|val|test|heldout|control|control_val|novel|excess|hypergradient)"
    "_(loss|error|mae|perplexity)"
    "|uniform_stability|(train_val_|swap_|fold_|replace_one_)?gap|beta_l1|beta_l2_sq(_x|_y)?",
}
