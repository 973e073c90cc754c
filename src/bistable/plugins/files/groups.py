"""Reading each row's source from the column that `data.group` names."""

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.plugins.files.labels import fold, tidy
from bistable.plugins.files.phrases import listing, quote
from bistable.plugins.files.reading import CURES, Reading
from bistable.plugins.files.table.layout import Table


def group_names(table: Table, reading: Reading, needed: np.ndarray) -> np.ndarray:
    """Return the name of each row's source, in its commonest spelling.

    Raise InputError if one of the rows at the positions `needed` has no source.
    """
    cells = table.cells[table.require(str(reading.group), "Check data.group.")]
    if len(blank := needed[cells.eq("").to_numpy(dtype=bool)[needed]]):
        raise InputError(
            f"{table.file} has no source in the column {cells.name!r} in row "
            f"{listing(blank + 1, 5)}. Fill it in, if need be with a name such as 'unknown'."
        )
    spellings: dict[str, list[str]] = {}
    for cell in cells.value_counts().index:
        spellings.setdefault(cell if reading.verbatim else fold(cell), []).append(cell)
    merged = [" and ".join(map(quote, each)) for each in spellings.values() if len(each) > 1]
    if merged:
        reading.warn(f"{table.file}: one source is called {listing(merged)}. {CURES['spellings']}")
    names = {
        cell: cell if reading.verbatim else tidy(each[0])
        for each in spellings.values()
        for cell in each
    }
    return np.asarray(pd.Series(cells).map(names), object)
