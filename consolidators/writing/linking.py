"""Links the memories of one stream to each other, and each rule to the outcome that it moves."""

from collections.abc import Iterator, Sequence

from hardwon.schemas.memory import Link, Memory

_MOST_NEIGHBOURS = 5


def links_of(memory: Memory, active: Sequence[Memory], superseded: Sequence[str]) -> list[Link]:
    links = [Link(type="supersedes", to=id) for id in superseded]
    if memory.rule:
        is_proven = memory.evidence.grade == "trial"
        outcome = f"outcome:{memory.rule.target}"
        links.append(Link(type="causes" if is_proven else "correlates_with", to=outcome))
    shared = {
        o.id: len(set(memory.concepts) & set(o.concepts)) for o in active if o.id != memory.id
    }
    near = sorted((o for o in active if shared.get(o.id)), key=lambda o: (-shared[o.id], o.id))
    return links + list(_to_neighbours(memory, near[:_MOST_NEIGHBOURS]))


def _to_neighbours(memory: Memory, neighbours: Sequence[Memory]) -> Iterator[Link]:
    own = memory.rule
    for neighbour in neighbours:
        other = neighbour.rule
        if own and other and own.gist == other.gist and set(own.when) & set(other.unless):
            yield Link(type="exception_to", to=neighbour.id)
        elif own and other and own.target == other.target:
            # Each was chosen for what it adds to the other.
            yield Link(type="distinct_from", to=neighbour.id)
        else:
            yield Link(type="correlates_with", to=neighbour.id)
