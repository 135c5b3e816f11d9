"""Train a classifier of handwritten digits, with each example's gradient clipped.

    python -m wengert examples/digits.py

This is an ordinary JAX program. The data is "Optical Recognition of Handwritten Digits" by
E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, 1998, CC BY 4.0), as scikit-learn
ships it.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

LAYER_SIZES = (64, 128, 128, 10)
BATCH_SIZE = 64


def load_digits():
    """The images and labels to train on, and the fifth of them that is held out."""
    try:
        from sklearn import datasets
    except ImportError:
        raise SystemExit('The digits come with scikit-learn: pip install ".[examples]"') from None
    images, labels = datasets.load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    held_out, training = np.split(order, [len(order) // 5])
    images, labels = jnp.asarray(images / 8 - 1), jnp.asarray(labels)
    return (images[training], labels[training]), (images[held_out], labels[held_out])


def initial_layers(key):
    keys = jax.random.split(key, len(LAYER_SIZES) - 1)
    return [
        (jax.random.normal(key, (m, n)) * (2 / m) ** 0.5, jnp.zeros(n))
        for key, m, n in zip(keys, LAYER_SIZES, LAYER_SIZES[1:])
    ]


def logits(layers, x):
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    weights, bias = layers[-1]
    return x @ weights + bias


def clipped_gradient(layers, image, label, limit):
    """One example's loss, and its gradient scaled down to a norm of at most `limit`."""
    loss, gradient = jax.value_and_grad(lambda p: -jax.nn.log_softmax(logits(p, image))[label])(
        layers
    )
    norm = jnp.sqrt(sum((part**2).sum() for part in jax.tree.leaves(gradient)))
    scale = limit / jnp.maximum(norm, limit)
    return loss, jax.tree.map(lambda part: part * scale, gradient)


@jax.jit
def train_epoch(layers, velocity, key, images, labels, rate, limit):
    def step(state, batch):
        layers, velocity = state
        per_example = jax.vmap(clipped_gradient, (None, 0, 0, None))
        losses, gradients = per_example(layers, images[batch], labels[batch], limit)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g.mean(0), velocity, gradients)
        return (jax.tree.map(lambda p, v: p - rate * v, layers, velocity), velocity), losses.mean()

    count = len(labels) // BATCH_SIZE
    batches = jax.random.permutation(key, len(labels))[: count * BATCH_SIZE].reshape(count, -1)
    (layers, velocity), losses = jax.lax.scan(step, (layers, velocity), batches)
    return layers, velocity, losses.mean()


def positive(convert):
    def number(text):
        if not (value := convert(text)) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not positive")
        return value

    return number


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=positive(int), default=30)
    parser.add_argument("--rate", type=positive(float), default=0.1, help="learning rate")
    parser.add_argument("--clip", type=positive(float), default=1.0, help="largest gradient norm")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    training, (images, labels) = load_digits()
    start = time.perf_counter()
    first_key, *keys = jax.random.split(jax.random.key(options.seed), options.epochs + 1)
    layers = initial_layers(first_key)
    velocity = jax.tree.map(jnp.zeros_like, layers)
    for epoch, key in enumerate(keys, 1):
        layers, velocity, loss = train_epoch(
            layers, velocity, key, *training, options.rate, options.clip
        )
        if epoch == 1 or epoch % 5 == 0:
            print(
                f"epoch {epoch:3}  loss {loss:.4f}  {time.perf_counter() - start:.2f} s", flush=True
            )
    accuracy = (logits(layers, images).argmax(1) == labels).mean()
    print(f"held-out accuracy: {accuracy:.1%} of {len(labels)} digits")


if __name__ == "__main__":
    main()
