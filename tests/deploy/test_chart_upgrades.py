"""What the chart renders for a release that is already there."""

from pathlib import Path
from typing import Any

import pytest
import yaml

import kubernetes_api
from commands import refusal, run
from manifests import EXTERNAL, OPEN, PLAINTEXT, SECURITY, chart_objects, helm_template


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
    "settings",
    [[], [SECURITY], [OPEN], [EXTERNAL], [PLAINTEXT]],
    ids=["default", "own secrets", "open", "external", "plain text"],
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
        ([OPEN], [], "security.allowPlaintext=true"),
        ([], [OPEN], "cannot turn TLS off"),
        ([PLAINTEXT], [OPEN], "cannot turn TLS off"),
        ([], [PLAINTEXT], "demands TLS already"),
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
    assert "is not there" in refusal(*helm_template(PLAINTEXT), "--is-upgrade")


def test_an_upgrade_that_allows_plain_text_secures_an_open_release(tmp_path: Path) -> None:
    with kubernetes_api.serving(chart_objects(OPEN), tmp_path) as options:
        made = secrets(list(yaml.safe_load_all(run(*helm_template(PLAINTEXT), *options, "--is-upgrade"))))
    assert [sorted(each["data"]) for each in made] == [["ca.crt", "tls.crt", "tls.key"], ["password"]]


@pytest.mark.parametrize("role", ["controller", "broker"])
@pytest.mark.parametrize(
    "lag",
    [{"updatedReplicas": 2}, {"updatedReplicas": None}, {"observedGeneration": 1}, {"replicas": 4}],
    ids=["one pod is old", "every pod is old", "the status is old", "a surplus pod is old"],
)
def test_plain_text_stays_allowed_until_every_pod_is_updated(
    role: str, lag: dict[str, int | None], tmp_path: Path
) -> None:
    live = chart_objects(PLAINTEXT)
    sets = {each["metadata"]["name"]: each for each in live if each["kind"] == "StatefulSet"}
    for each in sets.values():
        each["metadata"]["generation"] = 2
        each["status"] = {"observedGeneration": 2, "replicas": 3, "updatedReplicas": 3}
    with kubernetes_api.serving(live, tmp_path) as options:
        upgraded = list(yaml.safe_load_all(run(*helm_template(), *options, "--is-upgrade")))
    assert secrets(upgraded) == secrets(live)

    sets[f"events-raftline-{role}"]["status"] |= lag
    with kubernetes_api.serving(live, tmp_path) as options:
        assert f"events-raftline-{role} has updated" in refusal(*helm_template(), *options, "--is-upgrade")
