"""Background work that any one replica does for all: what crashes left undone, and building a candidate."""

import logging
import time

from reelpick.pipelines.editions import Edition, Editions
from reelpick.pipelines.promotion import compare
from reelpick.schemas.errors import ReelpickError
from reelpick.storage.store import Store

log = logging.getLogger(__name__)

_USERS_AT_ONCE = 256
_GRACE_S = 0.25  # For whoever changed a history to encode it.


class Upkeep:
    """Each method does a page of work, and says whether there may be more."""

    def __init__(self, store: Store, editions: Editions) -> None:
        self._store, self._editions = store, editions
        self._settled = self._latest = 0
        self._noted_at = 0.0
        self._rounds: dict[tuple[int, int], int] = {}  # The tick that each round of a promotion runs to.

    def encode_users(self) -> bool:
        """Those whose videos changed, or whose update was cut short."""
        if time.monotonic() - self._noted_at > _GRACE_S:
            self._settled, self._latest = self._latest, self._store.registry.pointers().tick
            self._noted_at = time.monotonic()
        with self._store.database.exclusive("users", wait=False) as held:
            return held and self._catch_up(self._editions.live(), self._settled)

    def remove_leftovers(self) -> bool:
        return self._store.library.collect_some() | self._store.registry.purge()

    def promote(self) -> bool:
        """Once the extractors have prepared every video: compare the models, encode every user, and flip."""
        registry = self._store.registry
        if (now := registry.pointers()).candidate is None or self._store.jobs.owed(most=1):
            return False
        with self._store.database.exclusive("promotion", wait=False) as held:
            if not held:
                return False
            try:
                live, candidate = self._editions.get(now.live), self._editions.get(now.candidate)
                if not registry.get(candidate.number).checked:
                    verdict = compare(self._store, live.scorer, candidate.scorer)
                    (registry.approve if verdict.passed else registry.refuse)(candidate.number, verdict.note)
                    return True
            except ReelpickError as error:
                registry.refuse(now.candidate, str(error))
                return True
            # Two rounds: everyone, then those who changed during that. Traffic could keep more going for ever.
            for stage in range(2):
                if self._catch_up(
                    candidate, self._rounds.setdefault((registry.get(candidate.number).wanted_tick, stage), now.tick)
                ):
                    return True
            # Users who changed since are encoded for their next answer, as they always are.
            if registry.flip(candidate.number):
                log.info("model is live", extra={"model": candidate.scorer.version})
        return False

    def _catch_up(self, edition: Edition, until: int) -> bool:
        row = self._store.registry.get(edition.number)
        users = self._store.encodings.changed(edition.number, (row.users_tick, row.users_number), until, _USERS_AT_ONCE)
        if users:
            edition.histories.update([user.user_id for user in users if user.behind])
            self._store.registry.advance(edition.number, users[-1].revision, users[-1].number)
        return len(users) == _USERS_AT_ONCE
