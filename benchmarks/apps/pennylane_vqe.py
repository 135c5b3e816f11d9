"""PennyLane: a variational circuit for the ground state of a Heisenberg chain."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml

jax.config.update("jax_enable_x64", True)
WIRES, LAYERS = 8, 2


def prepare():
    terms = [p(i) @ p(i + 1) for i in range(WIRES - 1) for p in (qml.X, qml.Y, qml.Z)]
    hamiltonian = qml.Hamiltonian(np.ones(len(terms)), terms)

    @qml.qnode(qml.device("default.qubit", wires=WIRES), interface="jax")
    def energy(angles):
        for layer in angles:
            for i in range(WIRES):
                qml.RY(layer[i, 0], i)
                qml.RZ(layer[i, 1], i)
            for i in range(WIRES - 1):
                qml.CNOT([i, i + 1])
        return qml.expval(hamiltonian)

    optimiser = optax.sgd(0.02)
    start = jnp.asarray(np.random.default_rng(0).normal(size=(LAYERS, WIRES, 2)))

    @jax.jit
    def step(angles, state):
        value, slope = jax.value_and_grad(energy)(angles)
        change, state = optimiser.update(slope, state)
        return angles + change, state, value

    def job():
        angles, state = start, optimiser.init(start)
        for _ in range(500):
            angles, state, value = step(angles, state)
        return {"energy": float(value)}

    return job
