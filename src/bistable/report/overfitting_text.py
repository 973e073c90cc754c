"""The three parts of the answer about overfitting, as sentences and as the cells of a table."""

from typing import Any

from bistable.report.needs import counts, would_decide
from bistable.report.overfitting import (
    CONTROL,
    HELDOUT,
    Gain,
    Overfitting,
    Stop,
    answer_of,
    excess,
    surviving_steps,
)
from bistable.report.section import Finding
from bistable.runs.reading import Run

GAIN_QUESTION = "Did learning x beat training without it?"
TONES = {"yes": "supported", "worse": "contradicted", "not clearly": "inconclusive"}


def findings(run: Run) -> list[Finding]:
    """Return the parts that the run can answer, in their order. The third always comes last."""
    answer = answer_of(run)
    if answer.overfitting and answer.stop:
        if not (answer.gain or run.summary.learns_x):
            return [_overfitting(run, answer.overfitting), _stop(run, answer.stop)]
        return [_overfitting(run, answer.overfitting), _stop(run, answer.stop), _gain(run)]
    return [_gain(run)] if answer.gain else []


def cells(run: Run) -> dict[str, str]:
    """Return the parts that the run can answer in a few words each, by the heading of a column."""
    answer, row = answer_of(run), {}
    if overfitting := answer.overfitting:
        verdict = overfitting.verdict
        row["overfitted"] = f"yes, by {overfitting.by}" if verdict == "yes" else verdict
    if stop := answer.stop:
        row["stop at k"] = f"{stop.k or stop.end} or later" if stop.is_too_short else str(stop.k)
    if gain := answer.gain:
        row["beats the control"] = {
            "yes": f"yes, by {gain.by}",
            "worse": f"no, worse by {_size(gain)}",
            "not clearly": "not clearly",
        }[gain.verdict]
    return row


def _overfitting(run: Run, overfitting: Overfitting) -> Finding:
    """Tell whether the validation set is overfitted."""
    if overfitting.verdict == "yes":
        reply = f"Yes, by {overfitting.by} at k = {overfitting.k}."
    elif overfitting.verdict == "unknown":
        reply = "That cannot be told, since the noise of this run is unknown."
    else:
        reply = f"No, there is no clear sign of it at k = {overfitting.k}."
    seen, unseen = (run.estimate(name, overfitting.k) for name in ("val_loss", HELDOUT))
    detail = (
        f"There the validation loss is {seen}. The held-out loss, an estimate of the loss on new "
        f"data, is {unseen}."
    )
    if overfitting.verdict != "yes":
        detail += f" They differ by {overfitting.by}."
    if overfitting.verdict == "unknown" and overfitting.by.n == 1:
        detail += " Set repeats=5 to test that."
    stop = answer_of(run).stop
    if stop and 0 < stop.k < overfitting.k:
        at_stop = excess(run, (HELDOUT, stop.k), ("val_loss", stop.k))
        detail += f" At k = {stop.k} they differ by {at_stop}."
    numbers = {"verdict": overfitting.verdict, "k": overfitting.k, "by": overfitting.by}
    text = f"Is the validation set overfitted? {reply}"
    return Finding("overfitting", text, detail, numbers=numbers)


def _stop(run: Run, stop: Stop) -> Finding:
    """Tell where to stop, and whether the run was long enough to show it."""
    if run.status == "finished" and not run.summary.stopped_early:
        onwards = "so raise K"
    else:
        ends = {"finished": "was stopped", "diverged": "diverged"}
        onwards = f"where the run {ends.get(run.status, 'is now')}"
    falling = f"The held-out loss is still falling at k = {stop.end}, {onwards}."

    if stop.k == 0 and stop.is_too_short:
        reply = f"No step beats the untrained start yet. {falling}"
    elif stop.k == 0:
        reply = "At k = 0: no step beats the untrained start."
    elif stop.is_too_short:
        reply = f"At k = {stop.k} or later. {falling}"
    elif stop.trend == "rises":
        reply = f"At k = {stop.k}. After it the held-out loss rises."
    else:
        reply = f"At k = {stop.k}. The noise leaves open whether later steps do better or worse."

    detail = f"The held-out loss is least at k = {stop.k}, with {run.estimate(HELDOUT, stop.k)}."
    others = [
        f"higher by {excess(run, (HELDOUT, k), (HELDOUT, stop.k))} {where}"
        for k, where in ((0, "at the untrained start"), (stop.end, f"at k = {stop.end}"))
        if k != stop.k
    ]
    if others:
        detail += f" It is {', and '.join(others)}."
    numbers: dict[str, Any] = {"k": stop.k, "trend": stop.trend, "too_short": stop.is_too_short}
    if stop.k and (advice := would_decide([stop.need])):
        detail += f" Its trend at the end is unclear. {advice}"
        numbers["repeats_needed"] = counts([stop.need])
    return Finding("stop", f"Where should one stop? {reply}", detail, numbers=numbers)


def _gain(run: Run) -> Finding:
    """Tell whether learning x beat the control, or why that was not tested."""
    gain = answer_of(run).gain
    if gain is None:
        text = f"{GAIN_QUESTION} That was not tested."
        return Finding("gain", text, why_untested(run), numbers={"verdict": None})
    end = surviving_steps(run)[-1]
    at_end = excess(run, (CONTROL, end), (gain.metric, end))
    if gain.verdict == "yes":
        reply = f"Yes, by {gain.by}."
    elif gain.verdict == "worse":
        reply = f"No, it did worse by {_size(gain)}."
    elif gain.k == 0 and at_end.mean > 0 and at_end.excludes_zero:
        reply = (
            f"Not yet. At k = {end} it is ahead of the control by {at_end}, "
            "but no step beats the untrained start."
        )
    elif gain.by.mean == 0:
        reply = "No, the control did just as well."
    else:
        reply = "Not clearly."
    numbers: dict[str, Any] = {
        "verdict": gain.verdict,
        "k": gain.k,
        "by": gain.by,
        "at_end": at_end,
    }
    numbers["repeats_needed"] = counts([gain.need])
    text = f"{GAIN_QUESTION} {reply}"
    return Finding("gain", text, gain_detail(run, gain), TONES[gain.verdict], numbers)


def why_untested(run: Run) -> str:
    """Say why a run has no control to compare with, and how to get one."""
    if run.summary.config["control"]:
        return (
            "The control, a copy of the run that does not learn x, has trained on every validation "
            "row. So only a test set can compare the two. Give data.test."
        )
    return "It takes a control, a copy of the run that does not learn x. Set control=true."


def gain_detail(run: Run, gain: Gain) -> str:
    """Give the two losses that were compared, and the reason if they decide nothing."""
    loss = "held-out loss" if gain.metric == HELDOUT else "test loss"
    where = "there" if gain.control_k is None else f"at its own best step, k = {gain.control_k}"
    detail = (
        f"The {loss} at k = {gain.k} is {gain.loss:.4g}. The control, which does not learn x, has "
        f"{gain.control_loss:.4g} {where}."
    )
    if gain.verdict != "not clearly" or gain.by.mean == 0:
        return detail
    detail += f" The gain is {gain.by}."
    if gain.by.n == 1:
        detail += " A single repeat may be chance."
    elif gain.by.excludes_zero:
        detail += " That may be chance, since each of the two steps is the best of many."
    detail = f"{detail} {would_decide([gain.need])}".strip()
    rows = run.row_error(CONTROL, 0)
    if rows and rows.parts is None:
        detail += (
            " An earlier release began this run and did not keep the control's rows, which widens "
            "the interval. A new run may decide it."
        )
    return detail


def _size(gain: Gain) -> str:
    """Return the gain and its interval as text, without a sign."""
    return str(gain.by).lstrip("-")
