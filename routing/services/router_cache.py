"""This process's cache of fitted routers. An entry is refreshed when its crew's `config_revision` increases."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from django.db import connection

from crews.config.models import Crew
from routing.models import FittedRouter, TrainingState
from routing.services.examples import lock_training_state

if TYPE_CHECKING:
    from routing.learned.router import Router

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LoadedRouter:
    id: int
    router: Router
    label_descriptions: dict[str, str]


@dataclass(frozen=True, slots=True)
class RouterCacheEntry:
    config_revision: int
    loaded: LoadedRouter | None = None
    suspended_reason: str = ""


_router_cache: dict[int, RouterCacheEntry] = {}
_router_cache_lock = threading.Lock()
_loader_executor = ThreadPoolExecutor(1, "router-loader")


def may_have_router(crew: Crew) -> bool:
    """Return False if `crew` has learning off or is cached as having no router. It makes no query."""
    entry = _router_cache.get(crew.pk)
    return crew.config.spec.routing.learn and (
        entry is None or entry.config_revision < crew.config_revision or entry.loaded is not None
    )


def get_cached_router(crew: Crew) -> RouterCacheEntry:
    if (entry := _router_cache.get(crew.pk)) and entry.config_revision >= crew.config_revision:
        return entry
    with _router_cache_lock:
        if (entry := _router_cache.get(crew.pk)) is None or entry.config_revision < crew.config_revision:
            _router_cache[crew.pk] = _refresh_cache_entry(crew, entry.loaded if entry else None)
        return _router_cache[crew.pk]


def _refresh_cache_entry(crew: Crew, loaded: LoadedRouter | None) -> RouterCacheEntry:
    """Return a current cache entry for `crew`, keeping `loaded` unless the stored router evicts it."""
    newest = FittedRouter.objects.filter(crew=crew).values_list("pk", "replaces_up_to").first()
    if newest is None:
        return RouterCacheEntry(crew.config_revision)
    if loaded is None or loaded.id <= newest[1]:
        loaded = _load_router(crew.pk)
    elif loaded.id != newest[0]:
        _loader_executor.submit(_swap_router, crew.pk)  # the old router serves meanwhile, so that no task waits
    suspended_reason = TrainingState.objects.filter(crew=crew).values_list("suspended_reason", flat=True).first()
    return RouterCacheEntry(crew.config_revision, loaded, suspended_reason or "")


def _swap_router(crew_id: int) -> None:
    """Load the crew's stored router in the loader thread, and replace the cached one if that is older."""
    loaded = None
    try:
        loaded = _load_router(crew_id)
    except Exception:
        log.exception("Could not load the refitted router of crew %s.", crew_id)
    finally:
        connection.close()
    with _router_cache_lock:
        entry = _router_cache[crew_id]
        if loaded is None:
            _router_cache[crew_id] = RouterCacheEntry(config_revision=-1)  # forces a refresh for the next task
        elif entry.loaded and entry.loaded.id < loaded.id:
            _router_cache[crew_id] = replace(entry, loaded=loaded)


def _load_router(crew_id: int) -> LoadedRouter | None:
    """Deserialise the crew's stored router. If it is unreadable, schedule a refit and return None."""
    from routing.learned.storage import UnreadableRouterError, deserialize_router

    if (stored := FittedRouter.objects.filter(crew=crew_id).first()) is None:
        return None
    try:
        return LoadedRouter(stored.pk, deserialize_router(bytes(stored.data)), stored.label_descriptions)
    except UnreadableRouterError as error:
        log.warning("%s It will be rebuilt from its examples.", error)
        with lock_training_state(crew_id) as state:
            state.last_fit_config_hash = ""
            state.note = f"{error}. It will be rebuilt from its examples."
        return None
