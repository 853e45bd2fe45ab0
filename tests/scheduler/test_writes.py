import re

from tests.support.scheduler_rig import fill, requests_of


def test_a_shrunken_start_takes_four_writes_and_a_resize_two_each_with_one_event(rig, node, pods):
    def writes(name):
        calls = rig.proxy.seen(f"^(PATCH|POST|PUT) {pods.path}/{name}")
        return [re.sub(" .*/pods", "", call.line) for call in calls if call.status < 300]

    fill(pods, "a", cpu="4")
    assert writes("a") == ["PATCH/a", "POST/a/binding"]
    fill(pods, "b", cpu="2")
    assert requests_of(pods.get("b"))["main"] < 2000
    assert writes("b")[:4] == ["PATCH/b/status", "PATCH/b/resize", "PATCH/b", "POST/b/binding"]
    for name in "ab":
        rig.event(pods, name, "Shrunk")
    assert writes("a")[2:] == ["PATCH/a/status", "PATCH/a/resize"]
    assert writes("b")[4:] in ([], ["PATCH/b"])  # after some seconds, b holds the node against autoscalers
    assert len(rig.proxy.seen(f"^POST .*/{pods.namespace}/events")) == 2
