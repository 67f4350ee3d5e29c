"""List a service's models, promote one into service, or roll back."""

import argparse
import time
from typing import TYPE_CHECKING

from reelpick.commands.common import add_settings
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.settings import Settings

if TYPE_CHECKING:
    from reelpick.storage.store import Store

_REPORT_EVERY_S = 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    listing = actions.add_parser("list", help="every model that was put forward, and what became of it")
    promote = actions.add_parser("promote", help="build a model in the running service, and then switch to it")
    promote.add_argument("model", metavar="MODEL", help="a trained model's folder, or `untrained`")
    promote.add_argument("--force", action="store_true", help="even if it does worse on held-out users")
    add_settings(promote, "extractor")
    rollback = actions.add_parser("rollback", help="return to the model before, or call off a promotion")
    for command in (promote, rollback):
        command.add_argument("--no-wait", action="store_true", help="return at once; the service carries on either way")
    for command in (listing, promote, rollback):
        add_settings(command, "storage")


def run(options: argparse.Namespace) -> int:
    from reelpick.storage.store import Store

    settings = Settings.read(vars(options))
    store = Store.existing(settings)
    if options.action == "list":
        roles = {number: role for role, number in store.registry.pointers()._asdict().items() if role != "tick"}
        for row in store.registry.all():
            print(
                row.number,
                roles.get(row.number, "dropped"),
                "+".join(row.description["versions"]),
                row.note or "",
                sep="\t",
            )
        return 0
    if options.action == "rollback":
        number = store.registry.roll_back()
    else:
        from reelpick.pipelines.promotion import promote

        number = promote(store, settings, force=options.force)
    if not options.no_wait:
        _wait(store, number)
    return 0


def _wait(store: "Store", number: int) -> None:
    version, reported = store.registry.describe(number).version, time.monotonic()
    while (pointers := store.registry.pointers()).candidate == number:
        if time.monotonic() - reported > _REPORT_EVERY_S:
            left = store.jobs.owed()
            print(f"waiting for the service to {f'prepare {left} videos' if left else 'encode the users'}", flush=True)
            reported = time.monotonic()
        time.sleep(0.2)
    note = store.registry.get(number).note
    if pointers.live != number:
        raise ReelpickError(f"{version} was not promoted: {note or 'another took its place'}")
    print(f"{version} is live" + (f" ({note})" if note else ""))
