"""What the baselines share. None may lose a comparison because its probes missed an item that it would score well."""

from lookalike_plugins.rankers.probing import centre
from lookalike_server.api import Probe, Query, Ranker, Reason, RefusalError

# For a probe that finds items in the order of their scores.
BEST = 300
_EVERYTHING = 20_000


class Baseline(Ranker):
    suggest = "top"

    def probes(self, query: Query) -> list[Probe]:
        """Every item, or in a large collection the 20,000 around the positives."""
        return [Probe(centre(query, negative_weight=0), _EVERYTHING)]

    def refusal(self, why: str) -> RefusalError:
        return RefusalError(Reason.UNSUPPORTED_QUERY, f"The baseline '{self.name}' {why}")
