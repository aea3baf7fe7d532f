"""The contract's network as a dygraph Layer."""

from contextlib import contextmanager

from contract.network import CHANNELS, CLASSES, Adapter


class DygraphNetwork:
    def __init__(self, rate):
        import paddle
        from paddle import nn

        self.model = self.target = layers = nn.Sequential(
            ("conv", nn.Conv2D(1, CHANNELS, 3, bias_attr=False)),
            ("norm", nn.BatchNorm2D(CHANNELS)),
            ("relu", nn.ReLU()),
            *([("dropout", nn.Dropout(rate))] if rate else []),
            ("pool", nn.AdaptiveAvgPool2D(1)),
            ("flatten", nn.Flatten()),
            ("logits", nn.Linear(CHANNELS, CLASSES, bias_attr=False)),
        )
        self._optimizer = paddle.optimizer.Adam(0.01, parameters=layers.parameters())
        self.objects = {"conv": layers.conv, "relu": layers.relu}
        self.names = {
            **{role: role for role in ("conv", "norm", "relu", "logits", "loss")},
            "x": "input[input]",
            "conv_weight": "conv.weight",
            "fc_weight": "logits.weight",
        }

    def train(self, x, y):
        loss, logits = self._forward(x, y)
        loss.backward()
        self._optimizer.step()
        self._optimizer.clear_grad()
        return [loss.numpy(), logits.numpy()]

    def evaluate(self, x, y):
        self.model.eval()
        try:
            return [tensor.numpy() for tensor in self._forward(x, y)]
        finally:
            self.model.train()

    def _forward(self, x, y):
        import paddle

        logits = self.model(paddle.to_tensor(x))
        return paddle.nn.functional.cross_entropy(logits, paddle.to_tensor(y)), logits

    def inputs(self, x, y):
        return x

    def state(self):
        roles = ("conv_weight", "scale", "shift", "mean", "variance", "fc_weight")
        tensors = {**dict(zip(roles, self.model.parameters())), **self._optimizer.state_dict()}
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def fingerprint(self):
        return [
            (sorted(vars(layer)), len(layer._forward_pre_hooks), len(layer._forward_post_hooks))
            for layer in self.model.sublayers(include_self=True)
        ]


@contextmanager
def build(rate):
    import paddle

    paddle.seed(7)
    with paddle.utils.unique_name.guard():
        yield DygraphNetwork(rate)


ADAPTERS = [Adapter("dygraph", (2, 3), build, "batch_norm", second_stream="eval")]
