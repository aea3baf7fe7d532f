"""A tiny static program, as source text that runs on every Paddle."""

BUILD = """
import numpy as np
import paddle

if hasattr(paddle, "static"):
    paddle.enable_static()
    static = paddle.static
else:
    static = paddle.fluid
program = static.Program()
with static.program_guard(program, static.Program()):
    x = static.data("x", [None, 2], "float32")
    y = x + x
exe = static.Executor(paddle.CPUPlace() if hasattr(paddle, "static") else static.CPUPlace())


def step(value=1):
    return exe.run(program, {"x": np.full((3, 2), value, "float32")}, [y])[0]
"""
