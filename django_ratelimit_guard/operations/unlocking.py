"""Letting a client back in, and recording who did."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from math import inf

from django.utils.translation import gettext, ngettext

from ..conf import logger
from ..core.counters import EMPTY
from ..core.exceptions import StoreError
from ..core.labels import MAX_LABEL, parts_of, printable
from ..core.waits import in_words
from ..engine.engine import get_engine
from ..serving.limits import public_name
from ..signals import notify, unlocked
from .listing import BLOCKED, Listing, LiveCounter
from .names import client_in_words, everyone, limit_in_words
from .search import Search

_BATCH = 500
MAX_ADVICE = 5


def unlock(value: str, name: str | None = None) -> int:
    """Clear every counter that has this whole value as a part, and return how many.

    `name` keeps it to one limit.
    """
    return len(unlock_found(Search.of(str(value)), name, actor="", value=value))


def unlock_found(
    search: Search | None, name: str | None, *, actor: str, value: str | None
) -> set[str]:
    """Clear what a search finds, or every counter if it is None. Returns the keys."""
    listing = Listing(search)
    counters = (counter for counter in listing if name is None or _goes_by(counter, name))
    cleared: set[str] = set()
    sample: list[LiveCounter] = []
    try:
        while batch := list(islice(counters, _BATCH)):
            try:
                get_engine().clear([counter.key for counter in batch])
            except StoreError:
                # The fallback is cleared before the store, so its counters are gone all the same.
                batch = [counter for counter in batch if counter.in_fallback]
                raise
            finally:
                sample = batch or sample
                cleared.update(counter.key for counter in batch)
    finally:
        if sample:
            # The audit log is searched by the hashes in a row's key.
            parts, label = (search.parts, search.label_in(sample[0])) if search else ((), "*")
            matched = {part for each in sample for part in parts_of(each.key) if part in parts}
            title = sample[0].policy.title if name else ""
            _record(len(cleared), "".join(sorted(matched)[:8]), title, label, actor)
    if listing.error:
        raise listing.error
    notify(unlocked, value=value, count=len(cleared))
    return cleared


def unlock_rows(rows: Iterable[Sequence[str]], *, actor: str) -> set[str]:
    """Clear counters that were listed, each given as its key, title and label."""
    engine, listed = get_engine(), {key: shown for key, *shown in rows}
    cleared: set[str] = set()
    try:
        for store in engine.stores() if listed else ():
            states = store.read(list(listed))
            keys = [key for key, state in zip(listed, states, strict=True) if state != EMPTY]
            engine.clear(keys, store)
            cleared.update(keys)
    finally:
        for key, (title, label) in listed.items():
            if key in cleared:
                _record(1, key, title, label, actor)
                notify(unlocked, value=label, count=1)
    return cleared


def related_blocks(keys: Collection[str], blocked: Iterable[LiveCounter]) -> list[LiveCounter]:
    """The other counters that refuse the client of these keys.

    Its keys name its other values: a username's tries, for one, name the address they came from.
    """
    theirs = {everyone()}.union(*map(parts_of, keys))
    return [
        each for each in blocked if each.key not in keys and theirs.issuperset(parts_of(each.key))
    ]


def describe_block(counter: LiveCounter) -> str:
    return gettext("The limit %(limit)s still blocks %(client)s for %(wait)s.") % {
        "limit": limit_in_words(counter.policy.title),
        "client": client_in_words(counter.key, counter.label),
        "wait": in_words(counter.retry_after),
    }


def still_blocking(cleared: Collection[str], seconds: float = inf) -> list[str]:
    """Sentences about what may go on refusing the client whose counters were cleared."""
    listing = Listing(state=BLOCKED, seconds=seconds)
    blocked = list(listing)
    related = related_blocks(cleared, blocked)
    sentences = [describe_block(counter) for counter in related[:MAX_ADVICE]]
    addresses = sum(
        each.policy.title == "login-address" and each not in related for each in blocked
    )
    if addresses:
        sentence = ngettext(
            "%(count)d other address is blocked from logging in. If this person is there, "
            "unlock it too.",
            "%(count)d other addresses are blocked from logging in. If this person is at one "
            "of them, unlock it too.",
            addresses,
        )
        sentences.append(sentence % {"count": addresses})
    if listing.partial or listing.error or len(related) > MAX_ADVICE:
        sentences.append(gettext("Other counters may still block this client."))
    return sentences


def count_in_words(count: int) -> str:
    if not count:
        return gettext("There was nothing to unlock.")
    sentence = ngettext("Cleared %(count)d counter.", "Cleared %(count)d counters.", count)
    return sentence % {"count": count}


def _goes_by(counter: LiveCounter, name: str) -> bool:
    """Whether `name` is the title that operators see, or the name that clients see."""
    limit_hash = counter.key.removesuffix("".join(parts_of(counter.key))).rpartition(":")[2]
    return name.strip().casefold() in (counter.policy.title.casefold(), public_name(limit_hash))


def _record(count: int, key: str, title: str, label: str, actor: str) -> None:
    engine, actor = get_engine(), printable(actor, MAX_LABEL)
    label = label if engine.config.labels else ""
    logger.info(
        "%s cleared %d counter(s) of %s.",
        *(actor or "unlock()", count, label or "a client"),
        extra={
            "event": "unlocked",
            "limit_name": title,
            "client": label,
            "count": count,
            "actor": actor,
        },
    )
    audit = engine.reporter.audit
    audit.add("unlocked", key=key, name=title, label=label, count=count, actor=actor)
    audit.write(patience=2)
