"""Who may see what. Every read starts from one of these filters."""

from hardwon.sinks.layout import audience
from hardwon.sinks.points import Where


def visible_to_agent(tenant: str, team: str | None) -> Where:
    """What the whole tenant may see, and what one team keeps to itself."""
    return {"tenant": [tenant], "audience": sorted({audience(None), audience(team)})}


def visible_to_operator(tenant: str) -> Where:
    """All of one tenant, for whoever holds the store itself."""
    return {"tenant": [tenant]}
