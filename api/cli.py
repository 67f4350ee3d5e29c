"""The `reelpick` command."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version

from reelpick.commands import (
    backfill,
    backup,
    dead,
    detect,
    evaluate,
    models,
    predict,
    restore,
    send,
    serve,
    summarize,
    tables,
    train,
)
from reelpick.commands.common import BAD_INPUT, complain
from reelpick.commands.process import set_up_process
from reelpick.schemas.errors import ReelpickError


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="reelpick", description="Personalised video highlights.")
    parser.add_argument("--version", action="version", version=f"reelpick {version('reelpick')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (
        detect,
        summarize,
        serve,
        send,
        dead,
        backfill,
        models,
        backup,
        restore,
        train,
        predict,
        evaluate,
        tables,
    ):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=partial(train.run_training, module.run) if module in (train, tables) else module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = make_parser().parse_args(arguments)
        return int(options.run(options))
    except ReelpickError as error:
        complain(error)
        return BAD_INPUT
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `reelpick detect ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # Such as a full disk, or a file store that does not answer.
        complain(error)
        return 1
    except Exception as error:
        from reelpick.storage.database import OUTAGES

        if not isinstance(error, OUTAGES):
            raise
        complain(f"the database is unavailable: {getattr(error, 'orig', error)}".partition("\n")[0])
        return 1


def run() -> None:
    """Run the command as a process of its own."""
    set_up_process()
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
