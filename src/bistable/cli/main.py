"""The `bistable` command."""

import os
import re
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bistable.cli.command import misplaced
from bistable.cli.ending import conclude, fail, remove_if_unused
from bistable.cli.launch import launch
from bistable.cli.progress import Track, console, watching
from bistable.cli.usage import CONF, known_keys, options_with, usage
from bistable.errors import InputError, did_you_mean
from bistable.runs.files import unwritable


def task(composed: DictConfig) -> str | None:
    settings = HydraConfig.get()
    if settings.mode != RunMode.MULTIRUN and (mistake := misplaced(settings, sweep=False)):
        remove_if_unused(Path(settings.runtime.output_dir))
        fail(mistake)
    if settings.mode == RunMode.MULTIRUN:
        error = launch(composed)
        if error and "bistable" not in settings.sweeper._target_:  # no one else would report it
            raise InputError(error)
        return error
    folder = Path(settings.runtime.output_dir if settings.job.chdir else settings.run.dir)
    with watching([Track(folder)]):
        error = launch(composed)
    if error:
        remove_if_unused(folder)
    conclude(folder, [""], {"": error} if error else {})
    return None


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):  # Hydra's own takes seconds, and drops the comments
        console().print(usage())
        return
    # Hydra's parser wants its flags on one side of the overrides.
    multirun = [arg for arg in sys.argv[1:] if arg in ("-m", "--multirun")]
    sys.argv[1:] = multirun[:1] + [arg for arg in sys.argv[1:] if arg not in multirun]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors arrive here
    try:
        hydra.main(config_path=str(CONF), config_name="config", version_base="1.3")(task)()
    except InputError as error:
        fail(str(error))
    except (HydraException, MissingConfigException, OmegaConfBaseException, YAMLError) as error:
        fail(_reworded(error))
    except OSError as error:
        fail(str(unwritable(error.filename, error)))
    except KeyboardInterrupt:
        sys.exit(130)


def _reworded(error: Exception) -> str:
    text = str(error).strip()
    if key := re.match(r"Could not override '(.+?)'", text):
        name = key[1]
        if owners := options_with(name):
            return f"{name} is a key of {' and of '.join(owners)} only. Add such a choice."
        if name.startswith(("model.", "problem.", "optimizer.")):
            cure = f" To pass it to the {name.split('.')[0]} all the same, write +{name}=..."
        else:
            cure = " `bistable --help` lists the keys, and `--cfg job` those of your choices."
        return (
            f"{name} is not a key of this config.{did_you_mean(name, known_keys() - {name})}{cure}"
        )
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
