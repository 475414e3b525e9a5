"""Settings for a property-based test that tries the same examples in every run."""

from hypothesis import HealthCheck, Phase, settings


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
