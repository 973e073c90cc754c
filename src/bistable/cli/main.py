"""The `bistable` command."""

import os
import re
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bistable.cli.command import HOW_TO_CHOOSE_A_FOLDER, parser
from bistable.cli.conclusion import fail
from bistable.cli.config.loader import find_plugin_configs, parsed
from bistable.cli.config.usage import known_keys, options_with, usage
from bistable.cli.job.launch import launch
from bistable.cli.progress import console, warn
from bistable.cli.resume import Resume
from bistable.cli.start import QUESTIONS, Start
from bistable.core.conf import CONF
from bistable.core.errors import InputError, Unwritable, did_you_mean
from bistable.core.signals import STOP, Interrupted
from bistable.runs.files import unwritable


def main() -> None:
    """Run the command, and turn input errors and interruptions into messages and exit codes."""
    if {"-h", "--help"} & set(sys.argv):  # Hydra's own takes seconds, and drops the comments
        console().print(usage())
        return
    debug = "debug=true" in map(str.lower, sys.argv)
    try:
        with plain_errors():
            args = parser().parse_intermixed_args()
            _check_flags(args)
            if args.resume is not None:
                Resume(args)()
            elif any(vars(args)[flag] for flag in QUESTIONS):
                _print_with_hydra(args.overrides, args.multirun)
            else:
                start = Start(args)
                debug = start.root.get("debug") is True
                start()
    except KeyboardInterrupt:
        sys.exit(130)
    except Interrupted as stop:
        console(stderr=True).print(str(stop))
        sys.exit(128 + (STOP.signal or signal.SIGTERM))
    except InputError as error:
        if debug:
            raise
        fail(f"{error} {HOW_TO_CHOOSE_A_FOLDER}" if isinstance(error, Unwritable) else str(error))


def _check_flags(args: Namespace) -> None:
    """Raise `InputError` for flags that do not go together."""
    if args.resume is None and args.trust_code:
        raise InputError("--trust-code has no effect without --resume DIR. Leave it out.")
    if args.resume is not None and any(vars(args)[flag] for flag in QUESTIONS):
        raise InputError(
            "--resume does not go with a flag such as --cfg. The stored configs are in the "
            "folder's summary.json or sweep.json."
        )


def _print_with_hydra(overrides: list[str], multirun: bool) -> None:
    """Let Hydra's own entry point handle a flag that only prints something, such as `--cfg`.

    That entry point needs its flags after the overrides and takes one job only, so a sweep is
    reduced to its first job.
    """
    flags = [arg for arg in sys.argv[1:] if arg not in (*overrides, "-m", "--multirun")]
    for place, each in enumerate(map(parsed, overrides)):
        if multirun and each.is_discrete_sweep():
            overrides[place] = f"{each.get_key_element()}={next(each.sweep_string_iterator())}"
    if multirun:
        warn("This is the config of the sweep's first job.")
    sys.argv[1:] = overrides + flags
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors arrive here
    find_plugin_configs()
    hydra.main(str(CONF), "config", version_base="1.3")(launch)()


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
