"""Decides whether a stream's job searches for lessons, or only confirms those that it has."""

from hardwon.consolidators.config import CONFIG
from hardwon.schemas.messages import StreamKey, Trigger
from hardwon.streams.processor.stream_state import StreamStore

_ROUTINE: tuple[Trigger, ...] = ("count", "idle", "period", "flush")

_LIMITS = CONFIG.discovery


def needs_discovery(streams: StreamStore, key: StreamKey, trigger: Trigger) -> bool:
    """Whether the stream has grown by a share, has changed, or has something new to deal with."""
    tracking, monitor, policy = streams.tracking(key), streams.monitor(key), streams.policy
    if not (tracking and monitor and trigger in _ROUTINE) or monitor.has_news:
        return True
    if policy.may_extract or policy.directions != tracking.directions:
        return True
    if tracking.is_young:
        is_grown = streams.episodes(key).end >= _LIMITS.young_episodes
        if is_grown or trigger != "count":
            return True
    share = tracking.growth if trigger == "count" else _LIMITS.growth_by_time
    if monitor.records >= share * min(tracking.discovered_at, _LIMITS.always_enough):
        return True
    learned = streams.get(key).knowledge
    if learned.inbox or learned.proposed or learned.words or learned.rejudged:
        return True
    # Only discovery reads episodes, and so can give an Experience its new outcome.
    is_awaited = monitor.reports > 0 and any(won is None for _, won in learned.cited.values())
    return is_awaited or streams.outcome_join(key).corrects(learned.cited)


def may_skip(streams: StreamStore, key: StreamKey, trigger: Trigger) -> bool:
    """Whether the job would have nothing to do. A young stream has no sums to bring up to date."""
    tracking = streams.tracking(key)
    return bool(tracking and tracking.is_young) and not needs_discovery(streams, key, trigger)
