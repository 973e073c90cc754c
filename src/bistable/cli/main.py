"""The `bistable` command."""

import os
import signal
import sys
from argparse import Namespace

import hydra

from bistable.cli.command import HOW_TO_CHOOSE_A_FOLDER, parser, unchecked_help_texts
from bistable.cli.config.loader import find_plugin_configs, parsed
from bistable.cli.config.messages import plain_errors
from bistable.cli.config.usage import usage
from bistable.cli.job.launch import launch
from bistable.cli.progress import console, fail, warn
from bistable.cli.resume import Resume
from bistable.cli.start import QUESTIONS, Start
from bistable.core.conf import CONF
from bistable.core.errors import InputError, Unwritable
from bistable.core.signals import STOP, Interrupted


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
    with unchecked_help_texts():
        hydra.main(str(CONF), "config", version_base="1.3")(launch)()
