"""Language models, and learning how to mix the sources of their training text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bistable.core.errors import InputError
from bistable.core.plugin import Plugin

if TYPE_CHECKING:
    from bistable.training.job import Job

#: The folder, within a run's, of a pretrained model's trained adapter.
ADAPTER = "adapter"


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
