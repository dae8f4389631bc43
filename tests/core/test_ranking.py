import json
from collections import Counter
from random import Random

import pytest

from django_ratelimit_guard.core.ranking import Ranking, from_json, to_json


@pytest.mark.parametrize("seed", range(5))
def test_merged_rankings_keep_the_heavy_and_never_overcount(seed):
    random, size = Random(seed), 20
    truth, merged = Counter(), Ranking(size)
    for _ in range(30):
        part = Ranking(size)
        for _ in range(random.randrange(300)):
            key = f"heavy{random.randrange(3)}" if random.random() < 0.2 else str(random.random())
            truth[key] += 1
            part.add_one(key, key, "api", 0)
        merged = from_json(json.loads(json.dumps(to_json(merged))))
        merged.merge(part)
        assert len(merged.tallies) <= 2 * size
    assert merged.total == truth.total()
    assert {key for key, _ in merged.heaviest(3)} == {"heavy0", "heavy1", "heavy2"}
    for key, tally in merged.tallies.items():
        assert truth[key] - merged.total / size <= tally.count <= truth[key]


def test_an_early_burst_outlasts_a_long_trickle():
    ranking = Ranking(10)
    for key in ["burst"] * 5 + list(range(2000)):
        ranking.add_one(key, "", "api", 0)
    ((key, tally),) = ranking.heaviest(1)
    assert (key, tally.count) == ("burst", 5)
