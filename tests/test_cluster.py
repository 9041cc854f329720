"""A real Ray cluster of two nodes, on loopback."""

import importlib.util
import json
import queue
import secrets
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from fakes import dutiful, scripted
from test_cli import LLMCAM, lines, llmcam

from llmcam import Assistant, Camera, watch
from llmcam.llm.scripted import ScriptedModel
from llmcam.vision.demo import demo_image

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra `cluster`"),
]
ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then takes 127.0.0.1, and does not look for its outside address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
}


@pytest.fixture(scope="module")
def head():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="ray") as folder:
        for name, value in {
            **ON_LOOPBACK,
            "RAY_TMPDIR": folder,
            "LLMCAM_HOME": folder,
            "RAY_AUTH_TOKEN": secrets.token_hex(),
        }.items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        # The dashboard's process asks for cloud metadata, even with the dashboard and the statistics switched off
        patch.setattr("ray._private.node.Node.start_api_server", lambda *arguments, **options: None)
        cluster = Cluster()
        try:
            cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
            cluster.folder = Path(folder)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def cluster(head):
    """The head, and a second node that gets the first camera because it has more CPUs."""
    if not head.worker_nodes:
        until(lambda: sum(node["Alive"] for node in head.global_state.node_table()) == 1)
        head.add_node(node_ip_address="127.0.0.1", num_cpus=2)
    return head


def kill_second_node(cluster):
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)


def stations():
    """The ids of the nodes on which an actor lives."""
    import ray

    return [actor["Address"]["NodeID"] for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"]


def until(wanted):
    deadline = time.monotonic() + 120
    while not wanted():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def alerts(running):
    assert running.wait(300)
    return [(alert.t, alert.message.split(" (")[0], alert.snapshot.read_bytes()) for alert in running.notifications]


def test_the_same_alerts_and_pictures_as_one_process(cluster):
    model = scripted({"event": "appears", "labels": ["person"]}, {"event": "leaves", "labels": ["person"]})
    there = alerts(watch("Comings and goings.", "demo", model=model, cluster=cluster.address))
    assert len(there) == 6 and there == alerts(watch("Comings and goings.", "demo", model=model))
    until(lambda: not stations())


def test_a_watch_goes_on_after_its_node_is_killed(cluster):
    reports, turns = [], []

    def answer(messages):
        turns.append(messages)
        if len(turns) == 3:  # The second visitor has just come, and will stay
            [node] = cluster.worker_nodes
            assert stations() == [node.node_id]
            kill_second_node(cluster)
        return dutiful()(messages)

    running = watch(
        "Visitors.", "demo", model=ScriptedModel(then=answer), cluster=cluster.address, on_report=reports.append
    )
    assert running.wait(300).reason == "the demo ended"
    assert [report.state for report in reports if report.type == "status"] == ["blind", "seeing"]
    expected = [t for t, *_ in alerts(watch("Visitors.", "demo", model=scripted()))]
    assert [alert.t for alert in running.notifications] == pytest.approx(expected, abs=0.7) and len(expected) == 3


def test_live_cameras_share_a_nodes_actor_and_move_together(cluster, tmp_path):
    cv2.imwrite(str(tmp_path / "now.png"), demo_image(21))
    with Assistant(dict.fromkeys("abc", tmp_path), model=scripted(), cluster=cluster.address) as assistant:
        cameras = [assistant.service.cameras.get(name) for name in "abc"]
        until(lambda: len(stations()) == 2)
        before, heard = [camera.look(120) for camera in cameras], [queue.Queue() for _ in cameras]
        for camera, scenes in zip(cameras, heard, strict=True):
            camera.subscribe(scenes.put)
        kill_second_node(cluster)
        until(lambda: sum(any(scene.blind for scene in list(scenes.queue)) for scenes in heard) == 2)
        until(lambda: not any(camera.latest.blind for camera in cameras))
        for camera, old in zip(cameras, before, strict=True):
            new = camera.look()
            assert new.counts()["person"] == 2 and new.seen >= old.seen
            assert [(thing.id, thing.arrived) for thing in new.things] == [(t.id, t.arrived) for t in old.things]
            assert np.abs(new.frame.image.astype(int) - demo_image(21)).mean() < 3
    until(lambda: not stations())


def test_the_command_writes_only_its_own_lines(cluster):
    there = llmcam("events", "--camera", "demo", "--json", "--cluster", cluster.address)
    assert there.returncode == 0 and lines(there) == lines(llmcam("events", "--camera", "demo", "--json"))
    assert len(lines(there, "event")) == 6 and "ray" not in there.stderr.lower(), there.stderr


def test_a_dead_node_adds_nothing_of_rays_to_the_json_lines(cluster, tmp_path, serve_model):
    import ray

    serve_model(dutiful())
    Camera("demo", cluster=cluster.address).close()  # Joins, in order to ask about the nodes
    cv2.imwrite(str(tmp_path / "now.png"), demo_image(0))
    command = [LLMCAM, "watch", "Visitors.", "--camera", tmp_path, "--json", "--cluster", cluster.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert json.loads(process.stdout.readline())["type"] == "plan"
            kill_second_node(cluster)
            until(lambda: sum(node["Alive"] for node in ray.nodes()) == 1 and stations() == [cluster.head_node.node_id])
            assert [json.loads(process.stdout.readline())["state"] for _ in range(2)] == ["blind", "seeing"]
        finally:
            process.terminate()
        out, err = process.communicate(timeout=60)
    assert process.returncode == 0 and json.loads(out)["type"] == "stopped" and "ray" not in err.lower(), err


def test_a_password_reaches_no_error_and_no_log_of_ray(cluster):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2secret@127.0.0.1:{closed.getsockname()[1]}/live"
        result = llmcam("events", "--camera", url, "--cluster", cluster.address)
    assert result.returncode == 1 and "No node of the cluster can open" in result.stderr
    import ray

    Camera("demo", cluster=cluster.address).close()  # Joins, in order to read the cluster's list of jobs
    logs = "".join(path.read_text(errors="replace") for path in cluster.folder.rglob("logs/**/*") if path.is_file())
    assert logs and "hunter2" not in result.stderr + logs + json.dumps(ray._private.state.jobs(), default=str)


def test_an_address_where_nothing_listens(head):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = llmcam("events", "--camera", "demo", "--cluster", f"127.0.0.1:{closed.getsockname()[1]}", timeout=120)
    assert result.returncode == 1 and result.stderr.startswith("llmcam: No cluster answers") and not result.stdout
