"""Cross-validation: each validation row is scored by the fold that never saw it."""

import torch

from bistable.measurements.gaps import perplexities, scores_by_row, set_means
from bistable.measurements.rows import Mean
from bistable.measurements.subject import Subject


def held_out(solver: Subject) -> dict[str, Mean]:
    """Return the held-out scores and `fold_gap`.

    `heldout_loss` estimates the test loss of a run on all folds but one. `fold_gap` is a row's loss
    under the fold that left it out, minus its mean loss under the folds that saw it.

    Without a test set, the control's validation loss is compared with `heldout_loss`, unless the
    solver trains y on validation rows.
    """
    data = solver.data
    assert data.dealt is not None
    outputs = [solver.output_of("folds", fold) for fold in range(data.folds)]
    scores = scores_by_row(solver, "val", outputs)
    fold_of_row = torch.from_numpy(data.dealt.of)[None]
    unseen = {name: values.gather(0, fold_of_row)[0] for name, values in scores.items()}
    seen = (scores["loss"].sum(dim=0) - unseen["loss"]) / (data.folds - 1)
    by_row = {"fold_gap": unseen["loss"] - seen}
    if data.control and solver.has_control and not data.size("test") and not solver.y_meets_val:
        control = scores_by_row(solver, "val", [solver.output_of("control")])
        by_row["control_loss"] = control["loss"][0]
        by_row["gain"] = by_row["control_loss"] - unseen["loss"]
    columns = {f"heldout_{name}": mean for name, mean in set_means(data, "val", unseen).items()}
    columns |= {name: Mean.by_length(data, "val", rows) for name, rows in by_row.items()}
    return columns | perplexities(solver, columns)
