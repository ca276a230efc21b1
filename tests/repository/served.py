"""A model in a served repository, as the callers of all workers see it."""

from dataclasses import dataclass
from pathlib import Path

from numpy.testing import assert_allclose

from testkit.faults.workers import Workers
from testkit.servers import wait_for

REMOVAL_SECONDS = 0.4


@dataclass
class Model:
    folder: Path
    workers: Workers
    ranker: object

    @property
    def server(self):
        return self.workers.server

    @property
    def client(self):
        return self.workers.clients[0]

    def answers(self, **options):
        """The version that answers, and the number of the bundle that its scores are from."""
        found = set()
        for client in self.workers.clients:
            ranking = client.rank(self.folder.name, self.ranker.x[:20], **options)
            shifts = ranking.scores - self.ranker.scores[ranking.indices]
            assert_allclose(shifts, round(shifts[0]), atol=1e-5)
            found.add((ranking.versions[self.folder.name], round(shifts[0])))
        return found.pop() if len(found) == 1 else tuple(sorted(found))

    def status(self):
        return {v.version: v for v in self.client.status().versions if v.model == self.folder.name}

    def reaches(self, version, state):
        return wait_for(lambda: (v := self.status().get(version)) and v.state == state and v, 60)

    def route(self, text):
        (self.folder / "routing.toml").write_text(text)
