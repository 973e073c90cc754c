"""Language models, and learning how to mix the sources of their training text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from bistable.core.errors import InputError
from bistable.core.plugin import Plugin

if TYPE_CHECKING:
    from bistable.measurements.metrics import Metric
    from bistable.report.section import Section
    from bistable.report.sweep import Sweep
    from bistable.report.verdicts import Verdicts
    from bistable.training.job import Job

#: The folder, within a run's, of a pretrained model's trained adapter.
ADAPTER = "adapter"
#: The title of the learned shares of the sources. Each source also has the column share_NAME.
SHARE = "share"


class LanguagePlugin(Plugin):
    """Saves a pretrained model's adapter, and reports the shares of the sources."""

    result_files = (f"{ADAPTER}/adapter_config.json", f"{ADAPTER}/adapter_model.safetensors")
    models = (
        "bistable.plugins.language.causal_lm.CausalLM",
        "bistable.plugins.language.tiny_lm.TinyLM",
    )

    def callbacks(self, job: Job) -> list[Any]:
        from bistable.models.network import networks_of

        networks = networks_of(getattr(job.solver, "problem", None))
        if not networks or not hasattr(networks[0].module, "save_adapter"):
            return []
        from bistable.plugins.language.adapter import WriteAdapter

        return [WriteAdapter(job, networks[0])]

    def encode(
        self, encoding: dict[str, Any], data: Any, folder: Path, allow: str | Sequence[str]
    ) -> None:
        if encoding.get("kind") == "corpus":
            raise InputError(
                f"The model in {folder} is a language model, which has no one prediction for a "
                "row. Get it with load_model, and give it token ids."
            )

    # Reports.

    figures: ClassVar[Mapping[str, str]] = {"sources": "bistable.plugins.language.figures.sources"}

    def metrics(self, sweep: Sweep | None) -> list[Metric]:
        if sweep and not _has_sources(sweep) and "val_perplexity" not in sweep.metrics:
            return []
        from bistable.plugins.language.metrics import metrics

        return metrics(sweep)

    def sections(self, sweep: Sweep, verdicts: Verdicts) -> list[Section]:
        if not _has_sources(sweep):
            return []
        from bistable.plugins.language.report import sections

        return sections(sweep)

    def extra_figures(self, sweep: Sweep) -> list[str]:
        if not _has_sources(sweep):
            return []
        from bistable.plugins.language.report import with_shares

        return ["sources"] if with_shares(sweep).runs else []

    def write_report_files(self, sweep: Sweep, folder: Path) -> list[Path]:
        if not _has_sources(sweep):
            return []
        from bistable.plugins.language.report import write_mixture

        return write_mixture(sweep, folder)


def _has_sources(sweep: Sweep) -> bool:
    return any(run.summary.data.groups for run in sweep.runs)
