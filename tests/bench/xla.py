"""Some of the workloads again in JAX, which has XLA compile them. They get the same inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import nn

from steps import as_list, make_step, upstream_gradients

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # It only adds latency to a timed call.


def layer_norm(x):
    return nn.standardize(x, epsilon=1e-5)


def gelu(x):
    return nn.gelu(x, approximate=False)


def cross_entropy(logits, targets):
    return -jnp.take_along_axis(nn.log_softmax(logits), targets[..., None], -1).mean()


def where_scalars(mask, x, y):
    return jnp.where(mask, x, -1.0) + jnp.where(x > y, 0.5, y).clip(-2, 2)


def swiglu(x):
    gate, up = jnp.split(x, 2, -1)
    return nn.silu(gate) * up


def rope(x, cos, sin):
    low, high = jnp.split(x, 2, -1)
    return x * cos + jnp.concatenate([-high, low], -1) * sin


def lstm_gates(gates, cell):
    i, keep, g, o = jnp.split(gates, 4, 1)
    cell = nn.sigmoid(keep) * cell + nn.sigmoid(i) * jnp.tanh(g)
    return nn.sigmoid(o) * jnp.tanh(cell), cell


def adamw_update(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p * 0.9999 - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v


def mlp(x, y, *layers):
    for w, b in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        x = nn.relu(x @ w.T + b)
    return cross_entropy(x @ layers[-2].T + layers[-1], y)


def gpt(ids, targets, table, positions, *weights):
    x = table[ids] + positions
    for first in range(0, len(weights), 4):
        qkv, out, up, down = weights[first : first + 4]
        q, k, v = (t.reshape(*ids.shape, -1, 32) for t in jnp.split(layer_norm(x) @ qkv.T, 3, -1))
        x = x + nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out.T
        x = x + gelu(layer_norm(x) @ up.T) @ down.T
    return cross_entropy(layer_norm(x) @ table.T, targets)


def chamfer_distance(a, b):
    distances = jnp.square(a[:, :, None] - b[:, None]).sum(-1)
    return distances.min(2).mean(1) + distances.min(1).mean(1)


def gravity(position, mass):
    offset = position[None] - position[:, None]
    pull = mass * jax.lax.rsqrt(jnp.square(offset).sum(-1) + 1e-3) ** 3
    return (offset * pull[..., None]).sum(1)


def normalise_images(images, mean, deviation):
    return (images.transpose(0, 3, 1, 2).astype(jnp.float32) / 255 - mean) / deviation


def message_passing(nodes, source, target, weights):
    return jnp.zeros_like(nodes).at[target].add(nodes[source] * weights)


FUNCTIONS = {
    "fused/where_scalars": where_scalars,
    "fused/bias_gelu": lambda x, b: gelu(x + b),
    "fused/swiglu_bf16": swiglu,
    "fused/rope": rope,
    "fused/lstm_gates": lstm_gates,
    "fused/masked_softmax": lambda x, mask: nn.softmax(jnp.where(mask, x * 0.125, -jnp.inf)),
    "fused/column_stats": lambda x: (x.sum(0), x.max(0), (x > 3).any(0)),
    "fused/layer_norm_train": lambda x, skip, w, b: layer_norm(x + skip) * w + b,
    "fused/cross_entropy_train": cross_entropy,
    "fused/adamw_update": adamw_update,
    "embed/lookup_norm": lambda ids, table, positions: layer_norm(table[ids] + positions),
    "linear/one_row": lambda x, w, b: x @ w.T + b,
    "linear/wide_gelu": lambda x, w, b: gelu(x @ w.T + b),
    "step/mlp": mlp,
    "step/gpt": gpt,
    "rows/greedy_tokens": lambda logits: logits.argmax(-1),
    "axes/standardise_features": lambda x: (x - x.mean(0)) / (x.std(0, ddof=1) + 1e-6),
    "pairs/chamfer_distance": chamfer_distance,
    "f64/gravity": gravity,
    "narrow/normalise_images_u8": normalise_images,
    "index/message_passing_train": message_passing,
}


def as_jax(tensor):
    return jnp.array(jnp.from_dlpack(tensor.detach().contiguous()), copy=True)


def with_gradients(function, trained):
    def step(arrays, upstream):
        def of_trained(*values):
            given = dict(zip(trained, values, strict=True))
            return as_list(function(*(given.get(i, array) for i, array in enumerate(arrays))))

        outputs, backward = jax.vjp(of_trained, *(arrays[i] for i in trained))
        return [*outputs, *backward(upstream)]

    return step


def make_xla_step(name, torch_function, inputs):
    expected = make_step(torch_function, inputs)()
    arrays = [as_jax(t) for t in inputs]
    if trained := [i for i, t in enumerate(inputs) if t.requires_grad]:
        upstream = [as_jax(t) for t in upstream_gradients(expected[: -len(trained)])]
        function, arguments = jax.jit(with_gradients(FUNCTIONS[name], trained)), [arrays, upstream]
    else:
        function, arguments = jax.jit(FUNCTIONS[name]), arrays

    def step():
        return jax.block_until_ready(function(*arguments))

    # Loosely: this shows that the program is the same, and does not judge XLA's rounding.
    for found, wanted in zip(as_list(step()), expected, strict=True):
        error = (torch.tensor(np.asarray(found, np.float64)) - wanted.detach().double()).norm()
        if found.itemsize != wanted.itemsize or not error <= 0.02 * wanted.double().norm():
            raise ValueError(f"the JAX version of {name} computes something else")
    return step
