"""The trained adapter of a pretrained model, in the form of the library that it comes from."""

from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from bistable.models.network import networks_of
from bistable.plugins.language.corpus.tokenizers import load_tokenizer
from bistable.runs.files import ADAPTER, unwritable
from bistable.training.callbacks.best import first_at_best


class WriteAdapter(Callback):
    """Saves the first repeat's adapter and the data's tokenizer at the end of a run.

    It applies to a module that has a method `save_adapter(folder)`.
    """

    def __init__(self, folder: Path, evaluation: Any) -> None:
        self.folder, self.evaluation = folder / ADAPTER, evaluation

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        for network in networks_of(getattr(solver, "problem", None))[:1]:
            if hasattr(network.module, "save_adapter"):
                module: Any = network.module_with(first_at_best(solver, self.evaluation))
                try:
                    module.save_adapter(self.folder)
                    if tokenizer := solver.data.samples.encoding.get("tokenizer"):
                        load_tokenizer(tokenizer).save_pretrained(self.folder)
                except OSError as error:
                    raise unwritable(self.folder, error) from None
