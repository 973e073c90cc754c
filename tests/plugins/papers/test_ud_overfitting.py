"""What the report of Bao et al.'s experiment adds."""

from bistable.plugins.papers import ud_overfitting
from bistable.report.sweep import Sweep
from tests.plugins.papers.jobs import write_job
from tests.stored_runs import findings_of


def test_the_rise_of_the_test_loss_counts_from_a_step_that_the_test_set_did_not_choose(tmp_path):
    def write(name, last, **settings):
        columns = {"heldout_loss": [[9], [2], [1], [3]], "swap_gap": 1}
        columns["test_loss"] = [[9], [1], [2], [last]]
        write_job(tmp_path / name, "ud_overfitting", columns, [0, 2, 4, 10], **settings)

    write("short", 3, T=2)
    write("long", 7, T=8)
    write("outer", 4, T=8, outer__weight_decay=0.1)
    write("inner", 6, T=8, inner__weight_decay=0.1)
    [finding] = findings_of(tmp_path, "rise_of_test_loss")
    assert (finding.numbers["stop"], finding.numbers["rise"].mean) == (4, 7 - 2)

    sweep = Sweep(tmp_path)
    table = ud_overfitting.sections(sweep)[0].tables["overfitting"].set_index("rise")
    assert table.iloc[:, -1].to_dict() == {"1": "–", "5": "–", "2": "-3", "4": "-1"}
    for ax, ends in zip(
        ud_overfitting.ud_overfitting(sweep).axes[3:6], ([3, 7], [7, 4], [7, 6]), strict=True
    ):
        assert [line.get_ydata()[-1] for line in ax.lines] == ends
