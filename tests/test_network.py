"""Ray and ONNX Runtime in network namespaces, from which nothing else can be reached."""

import json
import os
import re
import secrets
import shlex
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.helpers import ABAS, abas, alive, flags, history, require, until

HEAD = "10.99.0.1"
ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def traced(log):
    return [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=bind,connect,sendto,sendmsg,sendmmsg",
        "-s0",
        "-o",
        str(log),
    ]


def addresses(log):
    found = re.findall(r'inet_addr\("(.*?)"\)|inet_pton\(AF_INET6, "(.*?)"', log.read_text())
    return {"".join(groups).removeprefix("::ffff:") for groups in found}


def test_the_embedded_ray_binds_and_calls_loopback_only(toy, tmp_path):
    require("unshare", "--net", *traced(tmp_path / "log"), "ip", "link", "set", "lo", "up")
    abas(
        "search",
        *flags(toy, tmp_path / "run", workers=2),
        prefix=[*ISOLATED, *traced(tmp_path / "log")],
    )
    assert "127.0.0.1" in addresses(tmp_path / "log") <= {"127.0.0.1", "::1"}


def test_onnx_runtime_keeps_no_telemetry_in_an_export_or_its_script(finished, toy, tmp_path):
    require(*ISOLATED, "true")
    home, model = tmp_path / "home", tmp_path / "model"
    home.mkdir()
    bare = {"HOME": str(home)} | {key: os.environ[key] for key in ("PATH", "ABAS_CACHE")}
    abas("export", finished.path, "--out", model, "--format=onnx", prefix=ISOLATED, env=bare)
    script = [ABAS[0], model / "predict.py", toy.target / "bar" / "0.png"]
    subprocess.run([*ISOLATED, *script], env=bare, check=True)
    assert not list(home.rglob("*onnxruntime*"))


@pytest.mark.parametrize("command", [["head"], ["join", "127.0.0.1:1"]])
def test_no_cluster_starts_without_a_secret(command):
    bare = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    assert "RAY_AUTH_TOKEN" in abas("cluster", *command, status=2, env=bare).stderr


@pytest.fixture
def hosts():
    """Three namespaces on one bridge."""
    names = [f"abas{os.getpid()}-{number}" for number in range(3)]
    with ExitStack() as stack:
        for name in names:
            require("ip", "netns", "add", name)
            stack.callback(subprocess.run, ["ip", "netns", "del", name])
        commands = [
            (0, "link add br0 type bridge"),
            (0, f"addr add {HEAD}/24 dev br0"),
            (0, "link set br0 up"),
        ]
        for i in (1, 2):
            commands += [
                (0, f"link add v{i} type veth peer name eth0 netns {names[i]}"),
                (0, f"link set v{i} master br0 up"),
            ]
            commands += [(i, f"addr add 10.99.0.{i + 1}/24 dev eth0"), (i, "link set eth0 up")]
        for host, command in commands + [(i, "link set lo up") for i in range(3)]:
            require("ip", "-n", names[host], *command.split())
        yield [["ip", "netns", "exec", name] for name in names]


def kill_family(process):
    with suppress(psutil.NoSuchProcess):
        for member in [
            psutil.Process(process.pid),
            *psutil.Process(process.pid).children(recursive=True),
        ]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def test_a_cluster_with_no_shared_disk_survives_a_late_and_a_lost_node(toy, tmp_path, hosts):
    require(*traced(tmp_path / "log"), "true")
    with ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        run, address = private / "run", f"{HEAD}:6379"
        environment = os.environ | {
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(private),
        }
        on_head = environment | {"ABAS_CACHE": str(private / "cache")}

        def launch(host, *arguments, env=on_head, prefix=()):
            process = subprocess.Popen([*hosts[host], *prefix, *ABAS, *arguments], env=env)
            stack.callback(kill_family, process)
            return process

        def join(host):
            """Empty file systems hide the head's data, cache and run from a worker."""
            hide = "".join(
                f"mount -t tmpfs none {shlex.quote(str(p))} && "
                for p in (private, toy.source.parent)
            )
            own = environment | {"ABAS_CACHE": str(tmp_path / f"cache{host}")}
            prefix = ["sh", "-c", hide + 'exec "$@"', "sh", *traced(tmp_path / f"log{host}")]
            return launch(host, "cluster", "join", address, "--cpus=1", env=own, prefix=prefix)

        def has_trained(host):
            return any((tmp_path / f"cache{host}").glob("tasks/*.safetensors"))

        head = launch(
            0, "cluster", "head", f"--host={HEAD}", "--cpus=0", prefix=traced(tmp_path / "log0")
        )
        first = join(1)
        until(lambda: list(private.glob("ray/session_*/sockets/raylet")), head)
        settings = flags(
            toy, run, address=address, workers=None, trials=24, steps=300, exit_trials=1
        )
        master = launch(0, "search", *settings, prefix=traced(tmp_path / "log3"))
        until(lambda: history(run).trials, master)
        join(2)
        until(lambda: has_trained(2), master)
        assert has_trained(1)
        kill_family(first)
        assert master.wait(300) == 0

        events = [json.loads(line) for line in (run / "journal.jsonl").read_text().splitlines()]
        told = [event["key"] for event in events if event["event"] == "tell"]
        assert sorted(told) == sorted(history(run).jobs) and history(run).state == "finished"
        assert all(trial.outcome.state != "crashed" for trial in history(run).trials.values())

        stranger = "import ray, sys; ray.init(sys.argv[1], _node_ip_address=sys.argv[2])"
        for token in (
            {"RAY_AUTH_MODE": "disabled"},
            {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64},
        ):
            command = [*hosts[0], ABAS[0], "-c", stranger, address, HEAD]
            refused = subprocess.run(
                command, env=os.environ | token, capture_output=True, text=True, timeout=200
            )
            assert refused.returncode and re.search("authentic", refused.stderr, re.I), (
                refused.stderr
            )

    contacted = set().union(*(addresses(tmp_path / f"log{number}") for number in range(4)))
    assert {a for a in contacted if not a.startswith("10.99.0.")} <= {
        "127.0.0.1",
        "::1",
        "0.0.0.0",
        "::",
    }


def autoscaling(file):
    """Flags and variables for a head whose autoscaler starts nodes of one core on this machine."""
    provider = {"type": "fake_multinode", "use_node_id_as_ip": True}
    provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
    node = {"node_config": {}, "min_workers": 0}
    types = {
        "ray.head.default": node | {"resources": {"CPU": 0}, "max_workers": 0},
        "worker": node | {"resources": {"CPU": 1}, "max_workers": 4},
    }
    config = {"cluster_name": "test", "provider": provider, "available_node_types": types}
    config |= {"head_node_type": "ray.head.default", "max_workers": 4, "idle_timeout_minutes": 0.2}
    config |= {"auth": {}, "file_mounts": {}, "cluster_synced_files": []}
    config |= {"worker_setup_commands": [], "worker_start_ray_commands": []}
    file.write_text(json.dumps(config))
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    variables["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = "f" * 51 + "00000"
    return ["--cpus=0", "--", f"--autoscaling-config={file}"], variables


def test_the_autoscaler_adds_the_nodes_of_a_search_and_takes_them_back(toy, tmp_path, hosts):
    with ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        environment = os.environ | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        environment |= {"RAY_TMPDIR": str(private), "ABAS_AUTOSCALING": "1"}

        def launch(*arguments, **variables):
            process = subprocess.Popen([*hosts[0], *ABAS, *arguments], env=environment | variables)
            stack.callback(kill_family, process)
            return process

        def nodes():
            with suppress(psutil.NoSuchProcess):
                family = alive(psutil.Process(head.pid).children(recursive=True))
                return sum(member.name() == "raylet" for member in family)

        scaling, variables = autoscaling(tmp_path / "nodes.yaml")
        head = launch("cluster", "head", *scaling, **variables)
        until(lambda: list(private.glob("ray/session_*/sockets/raylet")), head)
        run = tmp_path / "run"
        master = launch("search", *flags(toy, run, address="127.0.0.1:6379", workers=2))
        until(lambda: nodes() == 1 + 2, master)
        assert master.wait(300) == 0 and history(run).state == "finished"
        until(lambda: nodes() == 1, head)
