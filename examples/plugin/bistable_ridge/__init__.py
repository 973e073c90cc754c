"""A plugin that learns the penalty of ridge regression, and checks that the inner steps keep up.

The command imports this module before PyTorch, so slow imports wait inside the methods.
"""

from pydantic import BaseModel, PositiveFloat

from bistable import Metric, Plugin


class RidgePlugin(Plugin):
    class Settings(BaseModel, extra="forbid"):
        tolerance: PositiveFloat

    result_files = ("ridge.csv",)

    def callbacks(self, job):
        from bistable_ridge.training import Ridge, WriteResults

        settings = self.settings(job.config)
        if settings and isinstance(getattr(job.solver, "problem", None), Ridge):
            return [WriteResults(job, settings.tolerance)]
        return []

    def metrics(self, sweep):
        definition = "How far y lies from the exact ridge solution for the current penalty."
        return [Metric("inner_distance", "distance to the exact y", "minimize", definition)]

    def sections(self, sweep, verdicts):
        from bistable import Finding, Section

        sections = []
        for run in sweep.runs:
            if not (counts := run.summary.entry("ridge", dict[str, int])):
                continue  # this job has not finished, or has another problem
            text = f"y has converged in {counts['converged']} of {counts['repeats']} repeats"
            where = f" at {sweep.name_of(run)}" if sweep.keys else ""
            advice = "Raise T or K." if counts["converged"] < counts["repeats"] else ""
            section = Section(
                title=f"Learned penalties{where}",
                findings=[Finding("converged", f"{text}{where}.", advice, numbers=counts)],
                tables={"penalties": run.table("ridge.csv")},
                terms={"penalty": "The factor λ on half the squared norm of y, in the inner loss."},
            )
            sections.append(section)
        return sections
