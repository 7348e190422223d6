"""The web-app guide shows the example as it is."""

import yaml

from tests.test_docs import ROOT, blocks


def test_the_guides_first_policy_is_the_examples():
    shown = next(text for place, text in blocks("yaml") if place.startswith("docs/guides/web-app.md"))
    assert yaml.safe_load(shown) == yaml.safe_load((ROOT / "examples/web-app/.agent-box/policy.yaml").read_text())
