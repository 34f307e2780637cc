"""`renamed_from`: a renamed store keeps its topics, and the manifest records which they are."""

from collections.abc import Iterator

from pystreams.errors import UpgradeError
from pystreams.names import get_changelog_name
from pystreams.runtime.topics.manifest import Manifest
from pystreams.topology.plan import Plan


def list_former_names(plan: Plan, name: str) -> Iterator[str]:
    """Yield what the name of a topic or clock was, if it derives from a renamed store's."""
    for spec in plan.graph.stores.values():
        suffix = name.removeprefix(spec.name)
        if spec.renamed_from and suffix != name and suffix[:1] in ("", "-", "/"):
            yield spec.renamed_from + suffix


def resolve_topic_aliases(plan: Plan, application_id: str, stored: Manifest) -> dict[str, str]:
    """Map the plan's internal topic names to the names that those topics were created with. Both
    lack the application id."""
    names = [get_changelog_name(store) for store in plan.logged_stores]
    names += [plan.sources[source].label for source in plan.writers]
    created = {
        topic.removeprefix(f"{application_id}-")
        for topic in (*stored.changelogs, *stored.repartitions)
    }
    aliases = {name: stored.topic_aliases[name] for name in names if name in stored.topic_aliases}
    for name in set(names) - aliases.keys() - created:
        candidates = (stored.topic_aliases.get(old, old) for old in list_former_names(plan, name))
        if original := next((each for each in candidates if each in created), None):
            aliases[name] = original
    for name, original in aliases.items():
        if other := next((n for n in names if n != name and aliases.get(n, n) == original), None):
            raise UpgradeError(
                f"topic '{application_id}-{original}' belongs to {name!r} since its store was "
                f"renamed, so {other!r} cannot use it: give that store another name"
            )
    return aliases
