"""What can be told from the files alone."""

import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

import manifests
from commands import DEPLOY, refusal, run
from manifests import CHART, EXTERNAL, OIDC, OPEN, PLAINTEXT, SECURITY, TRUST
from raftline_testing.cli import ROOT

EVERY_OPTION = [
    'antiAffinity="preferred"',
    'image={"repository": "example.com/raftline", "tag": "1", "pullSecrets": ["key"]}',
    'podMonitor={"enabled": true, "labels": {"release": "monitoring"}, "loginSecret": "scraper"}',
    SECURITY,
    OIDC,
    *TRUST,
    'mirrorConfigSecret="old-kafka"',
    'objectStore={"url": "s3://logs/prod", "credentialsSecret": "keys"}',
    'serviceAccount.name="uploader"',
    f'image.digest="sha256:{"0" * 64}"',
    'external={"type": "LoadBalancer", "domain": "example.com", "sourceRanges": ["203.0.113.0/24"]}',
    'networkPolicy={"enabled": true, "monitors": [{"namespaceSelector": {"matchLabels": {"a": "b"}}}]}',
    'zones.spread="required"',
    'commonLabels={"team": "shop"}',
    'broker.podLabels={"tier": "data"}',
    'broker.priorityClassName="high"',
    'broker.extraEnv=[{"name": "TZ", "value": "UTC"}]',
    'broker.extraVolumes=[{"name": "scratch", "emptyDir": {}}]',
    'broker.extraVolumeMounts=[{"name": "scratch", "mountPath": "/scratch"}]',
    'broker.affinity={"podAffinity": {}}',
    "controller.replicas=5",
    'broker.storage.className="fast"',
    'broker.nodeSelector={"disk": "nvme"}',
    'broker.podAnnotations={"team": "shop"}',
    'broker.tolerations=[{"key": "brokers", "operator": "Exists"}]',
]


@pytest.mark.parametrize("kubernetes", ["1.28", "1.37"])
@pytest.mark.parametrize("settings", [[], EVERY_OPTION], ids=["defaults", "every option"])
def test_the_chart_renders_objects_that_kubernetes_accepts(
    settings: list[str], kubernetes: str, tmp_path: Path
) -> None:
    # PodMonitor's schema is the Prometheus operator's, which is not at hand.
    objects = [each for each in manifests.chart_objects(*settings) if each["kind"] != "PodMonitor"]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
    report = run("kubernetes-validate", "--strict", "-k", kubernetes, tmp_path / "all.yaml")
    assert report.count("passed for") == len(objects) == (20 if settings else 15)


@pytest.mark.parametrize("settings", [[], EVERY_OPTION], ids=["defaults", "every option"])
def test_the_chart_passes_helm_lint(settings: list[str]) -> None:
    values = [f"--set-json={each}" for each in settings]
    run("helm", "lint", "--strict", "--kube-version=1.28.0", CHART, *values)


def test_the_chart_has_the_version_of_the_binary() -> None:
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    cargo = tomllib.loads((ROOT / "Cargo.toml").read_text())
    assert chart["appVersion"] == cargo["workspace"]["package"]["version"]


@pytest.mark.parametrize(
    "setting",
    [
        "broker.replicsa=5",
        "controller.replicas=11",
        'antiAffinity="yes"',
        'security.tlsSercet="tls"',
        'security.enabled="no"',
        'security.allowPlaintext="false"',
        'security.oidc.issuer="http://login.example.com"',
        "mirrorConfigSecret=true",
        'objectStore.url="https://logs"',
        'external.type="Ingress"',
        'external.domain="a b"',
        'image.digest="latest"',
    ],
)
def test_the_chart_refuses_a_bad_value_by_name(setting: str) -> None:
    assert setting.split("=")[0].split(".")[-1] in refusal(*manifests.helm_template(setting))


def test_the_pod_monitor_of_a_secured_chart_checks_the_nodes_and_logs_in() -> None:
    [monitor] = [each for each in manifests.chart_objects(*EVERY_OPTION) if each["kind"] == "PodMonitor"]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert endpoint["scheme"] == "https"
    assert endpoint["tlsConfig"] == {
        "ca": {"secret": {"name": "events-tls", "key": "ca.crt"}},
        "serverName": "node.raftline.internal",
    }
    assert endpoint["basicAuth"] == {key: {"name": "scraper", "key": key} for key in ("username", "password")}
    assert "podMonitor.loginSecret" in refusal(*manifests.helm_template(SECURITY, "podMonitor.enabled=true"))


def test_a_setting_in_the_chart_becomes_a_flag_as_it_was_written() -> None:
    broker = manifests.chart('broker.settings={"disk-reserve": 5000000000, "console": false}')[0]
    assert {"--disk-reserve=5000000000", "--console=false"} <= set(broker.arguments)


@pytest.mark.parametrize("security", [SECURITY, OPEN], ids=["secured", "open"])
def test_only_brokers_get_the_secret_of_mirrors(security: str) -> None:
    variable = "RAFTLINE_MIRROR_CONFIG_DIR"
    plain = manifests.chart(security)
    for node, without in zip(manifests.chart(security, 'mirrorConfigSecret="old-kafka"'), plain, strict=True):
        if node.role == "broker":
            volume = node.secrets.pop(node.variables.pop(variable))
            assert volume == {"secretName": "old-kafka", "defaultMode": 0o440, "fsGroup": 65532}
        assert node == without and variable not in without.variables


def test_every_node_gets_the_identity_provider_and_the_files_about_users_certificates() -> None:
    for node in manifests.chart(OIDC, *TRUST):
        given = [node.variables[f"RAFTLINE_OIDC_{name}"] for name in ("ISSUER", "AUDIENCE", "CONSOLE_ID")]
        assert given == ["https://login.example.com", "a,b", "console"]
        for variable, secret, key in [("USER_CA", "company", "ca.crt"), ("CRL", "revoked", "crl.pem")]:
            file = Path(node.variables[f"RAFTLINE_TLS_{variable}"])
            volume = node.secrets[str(file.parent)]
            assert (volume["secretName"], volume["items"]) == (secret, [{"key": key, "path": file.name}])


def test_the_chart_refuses_security_values_that_would_have_no_effect() -> None:
    for setting in (PLAINTEXT, OIDC, *TRUST):
        assert f"contradicts {setting.split('=')[0]}" in refusal(*manifests.helm_template(OPEN, setting))
    for key in ("issuer", "audience"):
        without = f'security.oidc.{key}=""'
        assert f"need security.oidc.{key}" in refusal(*manifests.helm_template(OIDC, without))


@pytest.mark.parametrize("allowed", [True, False])
def test_plain_text_is_allowed_on_every_node_and_used_by_the_roller(allowed: bool, tmp_path: Path) -> None:
    settings = [PLAINTEXT] if allowed else []
    objects = manifests.chart_objects(*settings)
    for node in manifests.pods(objects):
        assert "RAFTLINE_TLS_CERT" in node.variables
        assert node.variables.get("RAFTLINE_ALLOW_PLAINTEXT") == ("true" if allowed else None)
    [roller] = [each for each in objects if each["kind"] == "Deployment"]
    assert ("RAFTLINE_TLS" not in str(roller)) == allowed
    assert ("WARNING" in manifests.chart_notes(tmp_path, *settings)) == allowed


def test_every_node_gets_the_object_store_and_its_credentials() -> None:
    sets = [each for each in manifests.chart_objects(*EVERY_OPTION) if each["kind"] == "StatefulSet"]
    assert len(sets) == 2
    for pod in (each["spec"]["template"]["spec"] for each in sets):
        [container] = pod["containers"]
        assert {"name": "RAFTLINE_OBJECT_STORE", "value": "s3://logs/prod"} in container["env"]
        assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
        assert pod["serviceAccountName"] == "uploader"


def test_the_usual_values_reach_the_brokers_pods() -> None:
    objects = {
        (each["kind"], each["metadata"]["name"]): each for each in manifests.chart_objects(*EVERY_OPTION)
    }
    assert all(each["metadata"]["labels"]["team"] == "shop" for each in objects.values())
    template = objects["StatefulSet", "events-raftline-broker"]["spec"]["template"]
    pod, [container] = template["spec"], template["spec"]["containers"]
    assert {"team": "shop", "tier": "data"}.items() <= template["metadata"]["labels"].items()
    assert (pod["priorityClassName"], pod["nodeSelector"]) == ("high", {"disk": "nvme"})
    assert sorted(pod["affinity"]) == ["podAffinity", "podAntiAffinity"]
    assert [each["whenUnsatisfiable"] for each in pod["topologySpreadConstraints"]] == ["DoNotSchedule"]
    assert container["image"] == f"example.com/raftline@sha256:{'0' * 64}"
    assert container["env"][-1] == {"name": "TZ", "value": "UTC"}
    assert pod["volumes"][-1]["name"] == container["volumeMounts"][-1]["name"] == "scratch"
    assert "zone-token" not in [mount["name"] for mount in container["volumeMounts"]]


def test_each_broker_advertises_the_node_port_of_its_own_service() -> None:
    objects = manifests.chart_objects(EXTERNAL, 'external.type="NodePort"')
    ports = {
        each["spec"]["selector"].get("statefulset.kubernetes.io/pod-name"): each["spec"]["ports"][0][
            "nodePort"
        ]
        for each in objects
        if each["kind"] == "Service" and each["spec"].get("type") == "NodePort"
    }
    assert sorted(ports.values()) == [31090, 31091, 31092, 31093]
    for node in manifests.pods(objects)[:3]:
        own = node.config_files[node.variables["RAFTLINE_CONFIG"].removeprefix("/etc/raftline/")]
        address = f"broker-{node.id}.events.example.com:{ports[node.name.split('.')[0]]}"
        assert tomllib.loads(own) == {"advertise-listener": f"external={address}"}


def test_nothing_is_exposed_without_security_or_a_domain() -> None:
    assert "needs security" in refusal(*manifests.helm_template(EXTERNAL, OPEN))
    assert "allowPlaintext is off" in refusal(*manifests.helm_template(EXTERNAL, PLAINTEXT))
    assert "needs external.domain" in refusal(*manifests.helm_template('external.type="NodePort"'))


def test_what_yaml_takes_for_a_boolean_or_a_number_arrives_as_it_was_meant() -> None:
    objects = manifests.chart_objects(
        'clusterConfig={"auto.repair.mode": false}', 'broker.podAnnotations={"port": 9092, "on": true}'
    )
    broker, controller = (each["spec"]["template"] for each in objects if each["kind"] == "StatefulSet")
    assert broker["metadata"]["annotations"] == {"port": "9092", "on": "true"}
    assert "--cluster-config=auto.repair.mode=off" in controller["spec"]["containers"][0]["args"]


def test_a_setting_that_would_replace_the_outside_listener_is_refused() -> None:
    command = manifests.helm_template(EXTERNAL, 'broker.settings.listener="x=0.0.0.0:9095"')
    assert "broker.settings.listener" in refusal(*command)


def test_compose_publishes_ports_on_loopback_only() -> None:
    assert [port["host_ip"] for node in manifests.compose() for port in node.published] == ["127.0.0.1"] * 3


def test_each_alert_fires_on_its_fault_and_not_before() -> None:
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    tests = DEPLOY / "prometheus/alerts.test.yml"
    run("promtool", "test", "rules", tests)
    for rule in yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]:
        assert f"- alertname: {rule['alert']}\n" in tests.read_text()


def test_systemd_accepts_the_units(tmp_path: Path) -> None:
    # `verify` wants the program to exist.
    for unit in DEPLOY.glob("systemd/*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/usr/local/bin/raftline", "/bin/true"))
    units = list(tmp_path.iterdir())
    complaints = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert len(units) == 2 and complaints.returncode == 0 and "raftline" not in complaints.stderr
    (tmp_path / "etc").mkdir()
    run("systemd-sysusers", f"--root={tmp_path}", DEPLOY / "systemd/sysusers.conf")
    assert (tmp_path / "etc/passwd").read_text().startswith("raftline:")
