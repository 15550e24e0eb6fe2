"""What the chart renders for a release that is already there."""

from pathlib import Path
from typing import Any

import pytest
import yaml

import kubernetes_api
from commands import refusal, run
from manifests import EXTERNAL, OPEN, SECURITY, chart_objects, helm_template


def secrets(objects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [each for each in objects if each and each["kind"] == "Secret"]


def test_each_install_makes_its_own_secrets_unless_they_are_named() -> None:
    first, second = (secrets(chart_objects()) for _ in range(2))
    assert [sorted(each["data"]) for each in first] == [["ca.crt", "tls.crt", "tls.key"], ["password"]]
    assert all(one["data"] != other["data"] for one, other in zip(first, second, strict=True))
    assert [list(each["data"]) for each in secrets(chart_objects('security.tlsSecret="own"'))] == [
        ["password"]
    ]
    assert secrets(chart_objects(SECURITY)) == secrets(chart_objects(OPEN)) == []
    assert "contradicts" in refusal(*helm_template(SECURITY, OPEN))


@pytest.mark.parametrize(
    "settings", [[], [SECURITY], [OPEN], [EXTERNAL]], ids=["default", "own secrets", "open", "external"]
)
def test_an_upgrade_with_the_same_values_changes_nothing(settings: list[str], tmp_path: Path) -> None:
    installed = chart_objects(*settings)
    with kubernetes_api.serving(installed, tmp_path) as options:
        upgraded = yaml.safe_load_all(run(*helm_template(*settings), *options, "--is-upgrade"))
    assert [each for each in upgraded if each] == installed


def test_an_install_takes_the_secrets_that_an_uninstall_has_kept(tmp_path: Path) -> None:
    kept = secrets(chart_objects())
    assert [each["metadata"]["annotations"] for each in kept] == [{"helm.sh/resource-policy": "keep"}] * 2
    with kubernetes_api.serving(kept, tmp_path) as options:
        assert secrets(list(yaml.safe_load_all(run(*helm_template(), *options)))) == kept


@pytest.mark.parametrize(
    ("before", "after", "advice"),
    [
        ([OPEN], [], "set security.enabled=false to keep it open"),
        ([OPEN], [SECURITY], "set security.enabled=false to keep it open"),
        ([], [OPEN], "cannot turn TLS off"),
        ([SECURITY], [], "name that in security.tlsSecret"),
    ],
)
def test_an_upgrade_that_would_split_the_nodes_fails(
    before: list[str], after: list[str], advice: str, tmp_path: Path
) -> None:
    with kubernetes_api.serving(chart_objects(*before), tmp_path) as options:
        assert advice in refusal(*helm_template(*after), *options, "--is-upgrade")


def test_an_upgrade_that_cannot_see_the_release_makes_no_secrets() -> None:
    assert "security.enabled=false" in refusal(*helm_template(), "--is-upgrade")
