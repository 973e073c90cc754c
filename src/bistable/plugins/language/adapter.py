"""Saving the trained LoRA adapter of a pretrained model, in peft's format."""

from typing import Any

from pytorch_lightning import Callback, Trainer

from bistable.models.network import Network
from bistable.plugins.language import ADAPTER
from bistable.plugins.language.corpus.tokenizers import load_tokenizer
from bistable.runs.files import unwritable
from bistable.training.callbacks.best import first_at_best
from bistable.training.job import Job


class WriteAdapter(Callback):
    """Saves the first repeat's adapter and the data's tokenizer at the end of a run.

    The network's module must have a method `save_adapter(folder)`.
    """

    def __init__(self, job: Job, network: Network) -> None:
        self.job, self.network = job, network

    def on_fit_end(self, trainer: Trainer, solver: Any) -> None:
        folder = self.job.folder / ADAPTER
        module: Any = self.network.module_with(first_at_best(solver, self.job.evaluation))
        try:
            module.save_adapter(folder)
            if tokenizer := solver.data.samples.encoding.get("tokenizer"):
                load_tokenizer(tokenizer).save_pretrained(folder)
        except OSError as error:
            raise unwritable(folder, error) from None
