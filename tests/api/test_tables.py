"""A recording in a terminal fits the screen, and keeps what matters."""

import numpy as np
import pytest
from arrays import ArrayRun, record

from featscope._cli import main
from featscope._core import Op, Tapped, Tensor


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """1,200 tensors with long names. A NaN is born deep in one layer, and spreads."""
    run, random = ArrayRun(), np.random.default_rng(0)
    stream = run.watch.stream("train", lambda item: ())
    step, before = stream.begin(), ()
    for place in range(1200):
        stage, block = f"backbone.stages.{place // 200}", f"blocks.{place // 10 % 20}"
        name = f"{stage}.{block}.a_rather_long_name_for_a_layer.convolution_{place % 10}"
        aliases = (f"{stage}.{block}",) * (place % 10 == 9) + (stage,) * (place % 200 == 199)
        op = Op("scale", "ConvBNLayer")
        stream.graph.add(Tensor(name, "activation", op, before, path=name, aliases=aliases))
        values = random.standard_normal((2, 8, 4, 4), "f4")
        step.add(name, Tapped.of(values * (np.nan if place >= 703 else 1)))
        before = (name,)
    step.end()
    path = tmp_path_factory.mktemp("tables") / "run.featscope"
    run.stop().save(path)
    return str(path)


def shown(capsys, *arguments):
    assert main(["show", *arguments]) == 0
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize(("columns", "lines"), [(80, 30), (120, 50), (200, 40)])
def test_a_large_model_fits_with_its_finding_first(large, capsys, monkeypatch, columns, lines):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("LINES", str(lines))
    out = shown(capsys, large)
    assert out[0].startswith("Finding: non-finite")
    assert sum(max(1, -(-len(line) // columns)) for line in out) < lines
    rows = [line for line in out if line.startswith("backbone")]
    assert max(map(len, rows)) <= columns
    assert [row.split()[0] for row in rows[:3]] == [f"backbone.stages.{n}" for n in range(3)]
    assert "convolution_3 " in rows[3] and "256 NaN" in rows[3]
    folded = sum(int(row.partition("  +" if "  +" in row else ", +")[2].split()[0]) for row in rows)
    assert folded + len(rows) == 1200
    assert f"{folded:,} more tensors" in " ".join(out) and "--all" in " ".join(out)


def test_all_and_a_selector_fold_nothing(large, capsys):
    for arguments, count in (["--all"], 1200), (["backbone.stages.2"], 200):
        out = shown(capsys, large, *arguments)
        assert sum(line.startswith("backbone") for line in out) == count
        assert out[-1] == "At the top: 1 finding."


def test_a_selector_that_matches_nothing_says_how_to_list_the_names(large, capsys):
    assert main(["show", large, "neck*"]) == 2
    assert "Give no selector to see which were recorded." in capsys.readouterr().err


def test_a_flat_program_keeps_its_ends():
    lines = repr(record([{f"t{n}": np.float32([[n, 1]]) for n in range(300)}])).splitlines()
    names = [line.split()[0] for line in lines if line[:1] == "t" and line[1].isdigit()]
    assert len(lines) < 50 and len(names) > 20 and (names[0], names[-1]) == ("t0", "t299")


def test_every_output_keeps_its_row_among_many_layers():
    run = ArrayRun()
    stream = run.watch.stream("train", lambda item: ())
    step = stream.begin()
    outputs = [f"output[loss_{part}]" for part in ("cls", "iou", "dfl", "l1")]
    for place, name in enumerate([*(f"fc{n}" for n in range(300)), *outputs]):
        position = outputs.index(name) if name in outputs else None
        stream.graph.add(Tensor(name, "activation", Op("scale", "Scale"), output=position))
        step.add(name, Tapped.of(np.float32([[place, 1]])))
    step.end()
    names = [line.partition(" ")[0] for line in repr(run.stop()).splitlines()]
    assert len(names) < 50 and [name for name in names if name in outputs] == outputs
    assert sum(name.startswith("fc") for name in names) > 20


def test_a_healthy_run_says_what_was_checked_and_an_edit_is_marked():
    run = ArrayRun()
    run.step({"x": np.float32([[1, 2]])}, edited=True)
    table, verdict = repr(run.stop()).split("\n\n")
    assert table.endswith("edited") and verdict.startswith("No findings. Checked: NaN")


def test_the_report_command_says_what_it_left_out(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("featscope._viewer.report.contents._MOST_STEPS", 2)
    record([{"x": np.float32([1, 2])}] * 5, samples=0).save(tmp_path / "run.featscope")
    assert main(["report", str(tmp_path / "run.featscope"), "-o", str(tmp_path / "a.html")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1] == "Left out of the page:" and "summaries at 3 of the 5 steps" in lines[2]
