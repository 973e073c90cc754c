"""Plain messages in place of the errors of Hydra and of the libraries that it uses."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bistable.cli.config.usage import known_keys, options_with
from bistable.core.errors import InputError, did_you_mean
from bistable.runs.files import unwritable


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn errors of Hydra, OmegaConf, YAML and the file system into an `InputError`."""
    try:
        yield
    except (HydraException, MissingConfigException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(_reworded(error)) from error
    except OSError as error:
        raise unwritable(error.filename, error) from error


def _reworded(error: Exception) -> str:
    """Return a message for a config error that names its cause and its cure."""
    text = str(error).strip()
    if key := re.match(r"Could not override '(.+?)'", text):
        name = key[1]
        if owners := options_with(name):
            return f"{name} is a key of {' and of '.join(owners)} only. Choose one, for every job."
        if name.startswith(("model.", "problem.", "optimizer.", "solver.", "trainer.", "logger.")):
            cure = f" To pass it to the {name.split('.')[0]} all the same, write +{name}=..."
        else:
            cure = " `bistable --help` lists the keys, and `--cfg job` those of your choices."
        return (
            f"{name} is not a key of this config.{did_you_mean(name, known_keys() - {name})}{cure}"
        )
    if isinstance(error, MissingConfigException) and "hydra/sweeper/optuna" in text:
        return "The Optuna sweeper is an extra. Install bistable with [optuna]."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        return f"{group}={option} does not exist. Choose from: {', '.join(error.options)}."
    if isinstance(error, MissingConfigException) and "hydra/launcher" in text:
        return "This launcher is an extra. Install bistable with [slurm] or [ray]."
    if isinstance(error, OverrideParseException) or "LexerNoViableAlt" in text:
        return (
            f"{getattr(error, 'override', 'An argument')} is not of the form key=value. Quote a "
            """value with commas, brackets or accents twice, as in 'data.train="a, b.csv"'."""
        )
    if key := re.match(r"Ambiguous value for argument '(.+?)=", text):
        return (
            f"{key[1]} has several values. Add -m to sweep over them. A list is written "
            f"""'{key[1]}=[a,b]', and text with commas '{key[1]}="a,b"'."""
        )
    return " ".join(text.split("\n\n")[0].split())
