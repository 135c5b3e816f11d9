"""Classify photographs with a ResNet-18: resize and normalise, then batches and single images.

The layout is PyTorch's (NCHW, OIHW), as when a checkpoint is loaded as it is. The weights are
random, with the published model's names and shapes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

MEAN = np.float32([0.485, 0.456, 0.406])
DEVIATION = np.float32([0.229, 0.224, 0.225])
BLOCKS = [(f"layer{i + 1}.{j}", 64 << i, 2 if i and not j else 1) for i in range(4) for j in (0, 1)]


def random_weights(rng):
    weights = {}

    def normal(scale, *shape):
        return rng.standard_normal(shape, np.float32) * np.float32(scale)

    def add(conv, norm, n_out, n_in, size):
        weights[conv + ".weight"] = normal((n_in * size**2) ** -0.5, n_out, n_in, size, size)
        weights[norm + ".weight"] = 1.2 + normal(0.1, n_out)
        weights[norm + ".bias"] = normal(0.1, n_out)
        weights[norm + ".running_mean"] = normal(0.1, n_out)
        weights[norm + ".running_var"] = np.exp(normal(0.1, n_out))

    add("conv1", "bn1", 64, 3, 7)
    for name, width, stride in BLOCKS:
        add(name + ".conv1", name + ".bn1", width, width // stride, 3)
        add(name + ".conv2", name + ".bn2", width, width, 3)
        if stride > 1:
            add(name + ".downsample.0", name + ".downsample.1", width, width // 2, 1)
    return weights | {"fc.weight": normal(0.02, 1000, 512), "fc.bias": normal(0.02, 1000)}


def network(w, x):
    def unit(conv, norm, x, stride=1):
        kernel = w[conv + ".weight"]
        x = lax.conv_general_dilated(x, kernel, (stride,) * 2, [(kernel.shape[-1] // 2,) * 2] * 2)
        scale = w[norm + ".weight"] * lax.rsqrt(w[norm + ".running_var"] + 1e-5)
        shift = w[norm + ".bias"] - w[norm + ".running_mean"] * scale
        return x * scale[:, None, None] + shift[:, None, None]

    x = jax.nn.relu(unit("conv1", "bn1", x, 2))
    border = [(0, 0), (0, 0), (1, 1), (1, 1)]
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), border)
    for name, _, stride in BLOCKS:
        y = jax.nn.relu(unit(name + ".conv1", name + ".bn1", x, stride))
        if stride > 1:
            x = unit(name + ".downsample.0", name + ".downsample.1", x, stride)
        x = jax.nn.relu(x + unit(name + ".conv2", name + ".bn2", y))
    return x.mean((2, 3)) @ w["fc.weight"].T + w["fc.bias"]


@jax.jit
def classify(w, photos):
    x = jax.image.resize(photos / 255, (len(photos), 256, 341, 3), "bicubic")
    x = (x[:, 16:240, 58:282] - MEAN) / DEVIATION
    return lax.top_k(jax.nn.softmax(network(w, x.transpose(0, 3, 1, 2))), 5)


def prepare():
    rng = np.random.default_rng(0)
    w = jax.device_put(random_weights(rng))
    patches = rng.integers(200, size=(160, 12, 16, 3), dtype=np.uint8).repeat(40, 1).repeat(40, 2)
    photos = patches + rng.integers(56, size=patches.shape, dtype=np.uint8)

    def job():
        batched = [classify(w, photos[i : i + 16])[0] for i in range(0, 128, 16)]
        single = [classify(w, photo[None])[0] for photo in photos[128:]]
        return {"batched_top5": np.concatenate(batched), "single_top5": np.concatenate(single)}

    return job


if __name__ == "__main__":
    print({name: np.mean(value) for name, value in prepare()().items()})
