"""Files that Paddle's own loaders crash on, or report without the cause."""

import json
import pickle
import shutil

import numpy as np
import pytest
from exported import exports
from exported.exports import X

import featscope
from featscope import FeatscopeError

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def refused(path, message):
    with pytest.raises(FeatscopeError, match=message):
        featscope.fetch(path, X)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + data, "bytes are left over"),
        (lambda data: LFS, "Git LFS pointer"),
        (lambda data: b"<!DOCTYPE html><html>", "web page"),
        (lambda data: pickle.dumps({"weight": [1.0]}), "a pickle"),
        (lambda data: data[:4] + b"\xff" * 8 + data[12:], "damaged"),
        (lambda data: data[:16] + b"\xff\xff\xff\x7f" + data[20:], "damaged"),
        (lambda data: bytes(len(data)), "damaged"),
    ],
)
def test_damaged_weights(copy, damage, message):
    copy.weights.write_bytes(damage(copy.weights.read_bytes()))
    refused(copy.graph, f"model.pdiparams.*{message}")


def test_weights_cut_anywhere_are_truncated(copy):
    whole = copy.weights.read_bytes()
    for length in (1, 3, 4, 12, 18, 23, 30, 88, len(whole) // 2):
        copy.weights.write_bytes(whole[:length])
        refused(copy.graph, "truncated")


def test_missing_weights(copy):
    copy.weights.unlink()
    refused(copy.graph, "weights of .* are missing: there is no model.pdiparams")


def test_the_weights_of_another_model(copy, loop):
    shutil.copy(loop.weights, copy.weights)
    refused(copy.graph, r"do not match the graph .* as \(16,\) float32, and the file has \(2,\)")


def test_swapped_files(copy):
    graph, weights = copy.graph.read_bytes(), copy.weights.read_bytes()
    copy.weights.write_bytes(graph)
    refused(copy.graph, "should hold weights")
    copy.graph.write_bytes(weights)
    refused(copy.graph.parent, "swapped")


def test_a_graph_that_is_not_one(copy):
    whole, noise = copy.graph.read_bytes(), np.random.default_rng(0).bytes(500)
    for content in (b"", LFS, b"hello", noise, b'{"labels": []}', b"[" * 5000):
        copy.graph.write_bytes(content)
        refused(copy.graph, "not a Paddle graph")
    for length in (20, len(whole) // 3, len(whole) - 1):
        copy.graph.write_bytes(whole[:length])
        refused(copy.graph, "truncated")


def test_a_graph_past_the_limit(copy):
    with open(copy.graph, "ab") as file:
        file.truncate(300 * 2**20)
    refused(copy.graph, "over the limit of 256 MiB")


def test_a_missing_graph(copy):
    copy.graph.unlink()
    for path in (copy.weights, copy.weights.parent, copy.weights.with_suffix("")):
        refused(path, "their graph is missing")


def test_several_models_in_one_folder(copy):
    shutil.copy(copy.graph, copy.graph.with_name(f"other{copy.graph.suffix}"))
    refused(copy.graph.parent, r"several models: model\.\w+, other\.")
    refused(copy.graph.with_name("other"), "are missing")


@pytest.mark.paddle
def test_paths_with_no_model(tmp_path):
    refused("", "empty")
    refused("a" * 5000, "cannot be read")
    refused(tmp_path, "It is empty")
    (tmp_path / "det").mkdir()
    (tmp_path / "det" / "__model__").touch()
    refused(tmp_path, "folders that do: det")
    refused(tmp_path / "dett", "no exported model .* Closest: det")


@pytest.mark.paddle
def test_a_checkpoint_is_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "best.pdparams").write_bytes(pickle.dumps(Trap()))
    for path in (tmp_path, tmp_path / "best", tmp_path / "best.pdparams"):
        refused(path, "training checkpoint.*paddle.jit.save")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.paddle(1, 2)
def test_json_needs_paddle_3(tmp_path):
    (tmp_path / "model.json").write_text('{"base_code": {"magic": "pir"}, "program": {}}')
    refused(tmp_path, r"Paddle [12]\.\d\.\d cannot read. Install Paddle 3")


@pytest.mark.paddle(3)
def test_a_json_program_with_broken_parts(tmp_path):
    graph = exports.export(exports.net, tmp_path, "json").graph
    whole = graph.read_text()
    for edit, message in [
        (lambda op: op["I"][0].update({"%": 9999}), "reads a value that no op before it computes"),
        (lambda op: op.pop("O"), "lacks parts"),
        (lambda op: op.update({"#": "1.no_such_op"}), r"does not have: no_such_op\."),
        (lambda op: op["I"].pop(), "damaged"),
        (lambda op: op["A"].clear(), "damaged"),
    ]:
        document = json.loads(whole)
        ops = document["program"]["regions"][0]["blocks"][0]["ops"]
        edit(next(op for op in ops if op["#"] == "1.conv2d"))
        graph.write_text(json.dumps(document))
        refused(graph, message)


@pytest.mark.paddle(2, 3)
def test_a_fluid_program_with_broken_parts(tmp_path):
    from paddle.base.proto import framework_pb2

    graph = exports.export(exports.loop, tmp_path, "pdmodel").graph
    whole = graph.read_bytes()
    for edit, message in [
        (lambda blocks: blocks.pop(), "runs a block that is not there"),
        (lambda blocks: setattr(blocks[1], "parent_idx", 1), "block 1 is out of place"),
        (lambda blocks: blocks[0].ClearField("vars"), "which is not declared"),
        (lambda blocks: setattr(blocks[0].ops[2], "type", "my_op"), "does not have: my_op"),
    ]:
        program = framework_pb2.ProgramDesc.FromString(whole)
        edit(program.blocks)
        graph.write_bytes(program.SerializeToString())
        refused(graph, message)
