"""The port to JAX: Flax's models, Optax's optimizers and one jitted update."""

import jax
import jax.numpy as jnp
import optax
from flax.training.dynamic_scale import DynamicScale
from flax.traverse_util import path_aware_map

from benchmarks.precision.jax_models import Convnet, Transformer
from benchmarks.precision.layouts import from_reference, is_matrix
from benchmarks.precision.settings import CLIP_EPSILON, GROWTH_INTERVAL, configure


def clipping(limit, fault):
    """`optax.clip_by_global_norm` with PyTorch's epsilon, and with the norm in float32."""

    def clip(gradients):
        flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradients)])
        squares = flat.astype(jnp.float32) ** 2
        total = running_sum(squares) if fault == "clip-norm-summed-in-bfloat16" else squares.sum()
        factor = jnp.minimum(1.0, limit / (jnp.sqrt(total) + CLIP_EPSILON))
        return jax.tree.map(lambda leaf: (leaf * factor).astype(leaf.dtype), gradients)

    if fault == "clip-each-tensor":
        return optax.stateless(lambda gradients, _: jax.tree.map(clip, gradients))
    return optax.stateless(lambda gradients, _: clip(gradients))


def running_sum(terms):
    """A sum whose accumulator is bfloat16."""
    narrow = terms.astype(jnp.bfloat16)
    total, _ = jax.lax.scan(lambda total, term: (total + term, None), jnp.bfloat16(0), narrow)
    return total.astype(terms.dtype)


def make_optimizer(params, job, settings, fault):
    def rate(step):
        return jnp.asarray(settings.rates)[step]

    everywhere = fault == "decay-on-biases-and-gains"
    decayed = path_aware_map(lambda path, _: everywhere or is_matrix(path[-1]), params)
    penalty = optax.add_decayed_weights(settings.decay, decayed)
    adam = {"b1": settings.momentum, "b2": settings.beta2, "eps": settings.adam_epsilon}
    if fault == "adam-epsilon-under-root":
        adam |= {"eps": 0.0, "eps_root": settings.adam_epsilon}
    chain = [] if settings.clip is None else [clipping(settings.clip, fault)]
    if job.optimizer == "sgd":
        chain += [penalty, optax.sgd(rate, settings.momentum, nesterov=fault == "nesterov")]
    elif fault == "decay-as-l2":
        chain += [penalty, optax.adam(rate, **adam)]
    else:
        chain += [optax.adamw(rate, weight_decay=settings.decay, mask=decayed, **adam)]
    return optax.chain(*chain)


def train(problem, recipe, job, fault=None):
    settings = configure(problem, recipe, job, fault)
    model = (Transformer if job.family == "transformer" else Convnet)(job, settings, fault)
    features = problem.features
    if job.family == "convnet":
        features = features.transpose(0, 2, 3, 1)
    key = jax.random.key(job.seed)

    def load(path, like):
        value = from_reference("/".join(path[1:]), like.shape, problem.start)
        return jnp.asarray(value, like.dtype)

    statistics = path_aware_map(load, jax.eval_shape(model.init, key, features[:2]))
    params = statistics.pop("params")
    optimizer = make_optimizer(params, job, settings, fault)
    state = optimizer.init(params)
    scale = None
    if settings.precision == "float16-autocast":
        initial = jnp.float32(settings.loss_scale)
        scale = DynamicScale(growth_interval=GROWTH_INTERVAL, fin_steps=jnp.int32(0), scale=initial)

    @jax.jit
    def update(params, statistics, state, scale, features, labels, step):
        if fault == "tokens-through-bfloat16":
            features = features.astype(jnp.bfloat16).astype(jnp.int32)
        rngs = {"dropout": jax.random.fold_in(key, 0 if fault == "dropout-mask-repeated" else step)}

        def objective(params):
            variables = {"params": params, **statistics}
            logits, moved = model.apply(variables, features, rngs=rngs, mutable=["batch_stats"])
            logits = logits.astype(jnp.bfloat16 if fault == "loss-in-bfloat16" else jnp.float32)
            targets = jax.nn.one_hot(labels, job.sizes.classes)
            targets = optax.smooth_labels(targets, settings.smoothing)
            return optax.softmax_cross_entropy(logits, targets).mean(), moved

        if scale is None:
            (loss, moved), gradients = jax.value_and_grad(objective, has_aux=True)(params)
        else:
            differentiate = scale.value_and_grad(objective, has_aux=True)
            next_scale, finite, (loss, moved), gradients = differentiate(params)
            if fault == "loss-scale-not-undone":
                gradients = jax.tree.map(lambda leaf: leaf * scale.scale, gradients)
        if fault == "head-bias-frozen":
            gradients["head"]["bias"] *= 0
        if fault == "norm-bias-gradient-lost-late":
            gradients["norm"]["bias"] *= step < settings.late
        updates, next_state = optimizer.update(gradients, state, params)
        after = optax.apply_updates(params, updates), next_state
        if scale is None:
            return loss, *after, moved, None
        after = jax.tree.map(lambda new, old: jnp.where(finite, new, old), after, (params, state))
        return loss, *after, moved, next_scale

    for step, rows in enumerate(recipe.batches(len(problem.labels))):
        loss, params, state, statistics, scale = update(
            params, statistics, state, scale, features[rows], problem.labels[rows], step
        )
        if fault == "master-weights-rounded":
            params = rounded(jnp.bfloat16, params)
        if fault == "running-statistics-rounded":
            statistics = rounded(jnp.bfloat16, statistics)
        if fault == "adam-state-in-float16":
            state = rounded(jnp.float16, state)
        if fault == "optimizer-state-in-bfloat16":
            state = rounded(jnp.bfloat16, state)
        yield loss, {"params": params, **statistics}


def rounded(dtype, tree):
    """What would be left of each tensor had it been stored in `dtype`. Counters are spared."""
    return jax.tree.map(lambda x: x.astype(dtype).astype(x.dtype) if x.ndim else x, tree)
