"""What is done once before replicas start. Whatever is wrong with the settings is found here, as one line."""

from contextlib import closing
from pathlib import Path

from reelpick.pipelines.extractors import locate
from reelpick.pipelines.fetch import Fetcher
from reelpick.pipelines.promotion import adopt_options
from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.settings import Settings
from reelpick.services.access import Access
from reelpick.services.kafka.broker import Broker
from reelpick.services.kafka.recovery import erase_again
from reelpick.storage.store import SQLITE, Store


def prepare(settings: Settings, *, may_make_data: bool = True, adopts_model: bool = True) -> Access:
    """Migrate, adopt the model and create the topics. A cluster's builder may not leave a data folder on its node."""
    if not (may_make_data or settings.database or Path(settings.data, SQLITE).exists()):
        raise ReelpickError("on a cluster, set `database` and `files`, so that every node shares them")
    Fetcher(settings.allow)
    if settings.kafka:
        Broker(settings).create_topics()
    store = Store.create(settings)
    with closing(store.database):
        if adopts_model:
            adopt_options(store, settings)
        if settings.kafka:
            erase_again(Broker(settings), store)
        pointers = store.registry.pointers()
        for number in filter(None, (pointers.live, pointers.candidate)):
            locate(store.registry.describe(number).preset)
        return Access.load(Path(settings.data), store.notes.secret("signing-key"), may_make_token=may_make_data)
