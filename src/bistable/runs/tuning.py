"""What a tuned sweep has tried and chosen, as its `sweep.json` keeps it."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

if TYPE_CHECKING:
    import pandas as pd


class Candidate(BaseModel):
    """One combination of settings that a tuned sweep has tried.

    It is `diverged` if any of its repeats is, and has a loss only if it is `finished`.
    """

    job: str
    #: Its values of the other swept keys. Each such setting has a winner of its own.
    setting: dict[str, Any]
    #: Its values of the tuned keys.
    values: dict[str, Any]
    status: Literal["finished", "diverged", "failed", "interrupted"] = "finished"
    heldout_loss: float | None = None
    heldout_loss_interval: float | None = None
    winner: bool = False
    #: The keys of which a winner has the `lowest` or the `highest` value that was tried.
    edges: dict[str, str] = {}

    @property
    def setting_name(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.setting.items())


class Tuning(BaseModel):
    """The tuned keys of a sweep, and the candidates that it has tried."""

    keys: list[str]
    candidates: list[Candidate] = []

    def table(self) -> "pd.DataFrame":
        """Return the table for `tuning.csv`, which has a row for each candidate."""
        import pandas as pd  # the commands start without it

        parts = [
            [{"job": each.job} | each.setting for each in self.candidates],
            [each.values for each in self.candidates],
            [
                each.model_dump(exclude={"job", "setting", "values", "edges"})
                | {"edge": " ".join(each.edges)}
                for each in self.candidates
            ],
        ]
        return pd.concat([pd.DataFrame(rows, dtype=object) for rows in parts], axis=1)
