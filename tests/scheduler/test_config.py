import re
from pathlib import Path

import msgspec
import pytest
import yaml

from allocator.errors import UserError
from scheduler.config import Config, load_config
from scheduler.pods.opt_in import Membership

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/config/cpushare.yaml"


def test_the_example_loads_and_what_it_leaves_out_keeps_its_default():
    config = load_config(EXAMPLE)
    assert (config.pods.caps.beta.min, config.pods.caps.beta.max, config.policy.headroom) == (1, 2, 0.1)
    allows = Membership(namespaces=config.namespaces.allow).allows
    assert allows("team-a") and not allows("kube-system")


def test_the_manual_lists_every_key_with_its_default():
    block = re.search(r"```yaml\n(version.*?)```", (ROOT / "docs/configuration.md").read_text(), re.S)[1]
    assert yaml.safe_load(block) == msgspec.json.decode(msgspec.json.encode(Config()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (saved := tmp_path / "config.yaml").write_text(EXAMPLE.read_text(), encoding, newline="\r\n")
    assert load_config(saved) == load_config(EXAMPLE)


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "pods:\npolicy:\n", "version: '1'", "policy: {headroom: 5e-2}"]
)
def test_empty_sections_and_quoted_numbers_are_fine(tmp_path, text):
    (path := tmp_path / "config.yaml").write_text(text)
    assert load_config(path) == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    {
        "version: 2\nnewKey: 1": "format version 2",
        "polcy: {}": "unknown key `polcy`",
        "pods: {caps: {alfa: 1}}": "pods.caps: unknown key `alfa`",
        "policy: {headroom: 0.9}": "policy.headroom: ",
        "pods: {defaults: {alpha: half}}": "pods.defaults.alpha: ",
        "pods: {defaults: {alpha: .nan}}": "defaults.alpha is nan",
        "pods: {defaults: {beta: 8}}": "defaults.beta is 8, outside caps.beta",
        "pods: {defaults: {utility: amdahl, shape: 3}}": "defaults.shape",
        "pods: {caps: {alpha: {min: 0.9, max: 0.5}}}": "pods.caps.alpha: min 0.9 is above max 0.5",
        "pods: {caps: {utility: [log, linear]}}": "'linear'",
        "namespaces: {weights: {a: 0}}": "namespaces.weights",
        "policy: {}\npolicy: {}": "the key policy is there twice",
        "namespaces:\n  allow:": "namespaces.allow: Expected `array`",
        "pods: [": "not valid YAML",
        "- a list": "Expected `object`",
        "#" * 2**21: "larger than 1 MiB",
    }.items(),
    ids=lambda text: text[:30],
)
def test_a_mistake_is_reported_with_its_key(tmp_path, text, message):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UserError, match=re.escape(message)):
        load_config(path)
