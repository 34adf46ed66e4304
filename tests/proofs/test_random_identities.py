import pytest
from proofs.random_identities import generate_verdicts


@pytest.mark.parametrize(("kind", "count"), [("matrix", 160), ("scalar", 30), ("integral", 20)])
def test_no_verdict_is_wrong(kind, count):
    status_counts = {"proved": 0, "refuted": 0, "undecided": 0}
    for claim, verdict in generate_verdicts(kind, count):
        assert verdict.status in ("proved" if claim.is_true else "refuted", "undecided"), claim
        status_counts[verdict.status] += 1
    assert min(status_counts["proved"], status_counts["refuted"]) >= count / 3
    assert status_counts["undecided"] <= count / 50
