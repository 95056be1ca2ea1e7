"""The Adam optimiser, for the examples. Its state is plain tensors, which a jitted step captures by itself."""

import nabla_lite as nb


class Adam:
    def __init__(self, params):
        self.state = [(param, nb.zeros_like(param), nb.zeros_like(param)) for param in params]
        self.count = nb.zeros(())

    @nb.no_grad()
    def step(self, learning_rate):
        self.count += 1
        for param, mean, square in self.state:
            mean += 0.1 * (param.grad - mean)
            square += 0.001 * (param.grad**2 - square)
            scale = nb.sqrt(square / (1 - 0.999**self.count)) + 1e-8
            param -= learning_rate * mean / (1 - 0.9**self.count) / scale
            param.clear_grad()
