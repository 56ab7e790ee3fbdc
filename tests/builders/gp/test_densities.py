"""Each graph against the plain PyMC model. They are interpreted, since compiling takes long."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import bayescheck as bc

INTERPRETED = pytensor.compile.Mode("py", "None").including("inline_ofg_expansion")
MODELS = {
    "normal": bc.GP("y ~ x + z", kernel="matern32(x) + linear(z) * periodic(x, period=3)"),
    "flat intercept": bc.GP("y ~ x + z", kernel="matern12", priors={"intercept": "Flat()"}),
    "student_t": bc.GP("y ~ x", family="student_t", priors={"intercept": "StudentT(3, 0, 1)"}),
    "binomial": bc.GP("count ~ x", family="binomial", trials="trials", priors={"intercept": 0}),
    "negative_binomial": bc.GP("count ~ x", family="negative_binomial", offset="log(days)"),
    "noiseless": bc.GP("y ~ x", kernel="matern52", priors={"sigma": 0}),
}


def interpreted(blueprint, *, lean=False):
    point = pt.dvector()
    arrays = {**blueprint.arrays, **(blueprint.without_rows if lean else {})}
    data = {
        name: pt.tensor(dtype=a.dtype.name, shape=(None,) * a.ndim) for name, a in arrays.items()
    }
    height, outputs = blueprint.graph(blueprint.structure, point, data)
    wanted = (
        [pt.concatenate([o.ravel() for o in outputs])] if lean else [height, pt.grad(height, point)]
    )
    function = pytensor.function(
        [point, *data.values()], wanted, INTERPRETED, on_unused_input="ignore"
    )
    return lambda at: function(at, *arrays.values())


def as_point(model, vector):
    shapes = {name: value.shape for name, value in model.initial_point().items()}
    parts = np.split(vector, np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()]))
    return {
        name: part.reshape(shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=False)
    }


@pytest.mark.parametrize("name", MODELS)
def test_every_density_is_the_plain_models(wave, name):
    target = MODELS[name].bind(wave(30 if name == "negative_binomial" else 8))
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        model = target.to_pymc()
        truth = model.compile_logp(mode=INTERPRETED)
        rng = np.random.default_rng(0)
        for blueprint in filter(None, (target.plain(), target.fast())):
            density, outputs = interpreted(blueprint), interpreted(blueprint, lean=True)
            size = len(blueprint.start)
            point = blueprint.start + 0.3 * blueprint.spread * rng.normal(size=size)
            (height, gradient), [plain] = density(point), outputs(point)
            assert len(plain) == blueprint.output_size

            # The map moves only the last coordinates, and is linear in them.
            weights = range(len(target.process.hyper), size)
            columns = [outputs(point + np.eye(size)[at])[0] - plain for at in weights]
            log_jacobian = np.linalg.slogdet(np.reshape(columns, (-1, len(plain)))[:, weights])[1]
            expected = truth(as_point(model, plain[:size])) + log_jacobian
            assert height == pytest.approx(expected, abs=1e-5)

            step = 1e-4 * blueprint.spread * rng.normal(size=size)
            rise = (density(point + step)[0] - density(point - step)[0]) / 2
            assert gradient @ step == pytest.approx(rise, rel=1e-3)
