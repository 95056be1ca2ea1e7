"""The steps of a random program. Each takes a value from the pool, and makes one to add to it.

A step's choices depend only on its seed and on shapes and dtypes, so every back end is given the same program.
"""

import math
import random

import numpy as np

import nabla_lite as nb
from nabla_lite._array.activations import normal_cdf
from nabla_lite._tracing import read, record
from nabla_lite.compiler.ir.dtypes import kind_of
from nabla_lite.compiler.primitives.scientific import erfcx
from nabla_lite.nn import functional

LENGTHS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 100, 130, 300, 600, 1030]
FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, *INTEGERS, "bool"]
NUMBERS = [0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 4.0, 0.5, -0.5, 0.1, math.inf, -math.inf, math.nan]


def named(names):
    return [getattr(nb, name) for name in names.split()]


GENTLE = named("tanh sin cos erf sigmoid atan asinh negative relu abs")
OF_FLOATS = named("exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal tan asin acos sinh cosh acosh atanh")
OF_FLOATS += named("floor ceil trunc round signbit isnan isinf isfinite")
OF_FLOATS += [lambda x: normal_cdf(nb.tanh(x))]  # its far tail has few right digits
SPECIAL = [getattr(nb.special, name) for name in ("erfc", "ndtr", "log_ndtr", "erfinv", "ndtri", "i0e", "i1e")]
OF_POSITIVE = [nb.lgamma, nb.digamma, lambda x: nb.special.polygamma(2, x), lambda x: record(erfcx(read(x)))]
OF_COMPLEX = named("exp sqrt log1p sin tanh square conj negative")
OF_TWO_NUMBERS = named("add subtract multiply divide floor_divide remainder pow maximum minimum")
OF_TWO_FLOATS = named("hypot atan2 logaddexp copysign nextafter")
OF_TWO_INTEGERS = named("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift")
COMPARISONS = named("equal not_equal less less_equal greater logical_and logical_or logical_xor")


FLAT = nb.elementwise(derivative=lambda x: 0.0)(lambda x: 0.0)  # a stack of transforms may take three derivatives


@nb.elementwise(derivative=nb.elementwise(derivative=FLAT)(lambda x: 1.0 if x > 0 else 0.5))
def leaky(x):
    return x if x > 0 else x / 2


class Doubled(nb.Op):
    def compute(self, x):
        with np.errstate(all="ignore"):
            return x + x

    def result_type(self, x):
        return x.shape, x.dtype

    def gradient(self, out_grad, out_node):
        return out_grad + out_grad


@nb.custom_vjp
def straight_through(x):
    return nb.floor(x)


straight_through.defvjp(lambda x: (straight_through(x), x), lambda x, gradient: (gradient * nb.cos(x),))


class Builder:
    most_steps = 20  # of a loop

    def __init__(self, inputs, most_elements, *, is_reversed, depth=0):
        self.pool, self.most_elements, self.is_reversed, self.depth = list(inputs), most_elements, is_reversed, depth
        self.random = random.Random()

    def run(self, steps):
        for name, seed in steps:
            self.random.seed(seed)
            x = self.pool[-1] if self.chance(0.6) else self.choose(self.pool)
            made = getattr(self, name)(x if x.size or name in TAKE_EMPTY else self.like((3,)))
            if made.size <= 2 * self.most_elements and made.ndim <= 6:
                self.pool.append(made)
        return self.pool

    def choose(self, options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def length(self, others=1):
        """For an axis, beside others that have this many elements."""
        return self.choose([1, *(n for n in LENGTHS if n * others <= self.most_elements)])

    def axis(self, x):
        """`x` with at least one axis, and one of those."""
        x = x if x.ndim else x[None]
        return x, self.choose([-1, *range(x.ndim)]) % x.ndim

    def floating(self, x):
        return x if kind_of(x.dtype) == "f" else x.astype(self.choose(FLOATS[:2]))

    def numeric(self, x):
        return x.astype(self.choose(DTYPES[:-1])) if x.dtype.kind == "b" else x

    def whole(self, x):
        return x if x.dtype.kind in "iu" else bounded(self.floating(x) * 3).astype("int8").astype(self.choose(INTEGERS))

    def like(self, shape, dtype=None):
        """An earlier value of this shape, made by cutting, reshaping and broadcasting if there is none."""
        same = [x for x in self.pool if x.shape == shape]
        if same and self.chance(0.8):
            found = self.choose(same)
        else:
            source = self.choose([x for x in self.pool if x.size] or [nb.arange(5.0)])
            small = [length if self.chance(0.75) else 1 for length in shape]
            while math.prod(small) > source.size:
                small[small.index(max(small))] = 1
            found = nb.broadcast_to(source.reshape(-1)[: math.prod(small)].reshape(small), shape)
        return found if dtype is None else converted(found, dtype)

    def pair(self, x, prepare):
        x = prepare(x)
        operands = [x, prepare(self.like(x.shape, x.dtype if self.chance(0.7) else None))]
        if self.chance(0.25):
            operands[1] = self.choose(NUMBERS if kind_of(x.dtype) == "f" else [0, 1, 2, 3, 7, 100])
        return operands[:: self.choose([1, 1, -1])]

    def key(self, shape):
        def part(n):
            s = self.random.randrange(max(1, n // 2))
            cuts = [slice(s, None), slice(n - s), slice(s, None, 2), slice(None, None, -1), slice(n - s, None, -3)]
            return self.choose([slice(None), slice(None), *cuts, s if n else slice(0)])

        return tuple(map(part, shape))

    def indices(self, length, shape):
        if self.chance(0.5):
            return self.whole(self.like(shape)).astype("int64") % (2 * length) - length
        return nb.tensor(np.random.default_rng(self.random.getrandbits(32)).integers(-length, length, shape)) + 0

    def gentle(self, x):
        return self.choose(GENTLE)(self.floating(x))

    def unary(self, x):
        return self.choose(OF_FLOATS)(self.floating(x))

    def signs(self, x):
        return self.choose([nb.negative, nb.abs, nb.sign, nb.square, nb.stop_gradient])(self.numeric(x))

    def combine(self, x):
        return self.choose([nb.add, nb.subtract, nb.multiply])(self.numeric(x), self.like(x.shape))

    def binary(self, x):
        return self.choose(OF_TWO_NUMBERS)(*self.pair(x, self.numeric))

    def binary_of_floats(self, x):
        return self.choose(OF_TWO_FLOATS)(*self.pair(x, self.floating))

    def bits(self, x):
        x = self.whole(x)
        y = self.like(x.shape, x.dtype) if self.chance(0.7) else self.choose([0, 1, 7, 31, 64])
        return self.choose([*OF_TWO_INTEGERS, lambda x, _: ~x])(x, y)

    def compare(self, x):
        return self.choose(COMPARISONS)(*self.pair(x, self.numeric))

    def select(self, x):
        return nb.where(self.like(x.shape) > self.choose([0, 1]), *self.pair(x, self.numeric))

    def cast(self, x):
        return converted(x, self.choose(DTYPES))

    def reduce(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.chance(0.5))
        options = named("sum sum mean any all prod") + named("max max min") * bool(x.size)
        return self.choose(options)(x, axis=axes, keepdims=self.chance(0.5))

    def locate(self, x):
        x, axis = self.axis(x)
        return self.choose([nb.argmax, nb.argmin])(x, axis=axis)

    def normalise(self, x):
        x, axis = self.axis(self.floating(x))
        if self.chance(0.3):
            return self.choose([nb.softmax, nb.log_softmax])(x, axis)
        return x - self.choose([nb.mean, nb.max, nb.std])(x, axis=axis, keepdims=True)

    def running(self, x):
        x, axis = self.axis(x)
        return self.choose([nb.cumulative_sum] * 3 + [nb.cumulative_prod])(x, axis=axis)

    def order(self, x):
        x, axis = self.axis(x)
        if self.chance(0.3):
            return nb.topk(x, x.shape[axis] // self.choose([4, 30]), axis, self.chance(0.5))[self.choose([0, 1])]
        return self.choose([nb.sort, nb.argsort])(x, axis=axis, descending=self.chance(0.5))

    def reshape(self, x):
        first = self.choose([n for n in range(1, min(x.size, 1100) + 1) if x.size % n == 0])
        return x.reshape(self.choose([(first, -1), (-1, first), (-1,), (*x.shape[:1], -1), (-1, 1, *x.shape[-1:])]))

    def permute(self, x):
        return x.permute(self.random.sample(range(x.ndim), x.ndim))

    def slice(self, x):
        return x[self.key(x.shape)]

    def shift(self, x):
        x, axis = self.axis(x)
        widths = [(self.choose([0, 1, 3]), self.choose([0, 2])) if n == axis else (0, 0) for n in range(x.ndim)]
        return self.choose(
            [
                lambda: nb.roll(x, self.choose([1, -2, 9]), axis=axis),
                lambda: nb.pad(x, widths, self.choose(["constant", "edge", "reflect", "wrap"])),
                lambda: nb.repeat(x, 2, axis=axis),
                lambda: nb.tile(x, (2,)),
                lambda: nb.tril(x, k=self.choose([-1, 0, 2])) if x.ndim > 1 else x[:0],
            ]
        )()

    def border(self, x):
        """Its loads may fall off either end of the buffer."""
        return nb.pad(x, [(self.choose([1, 3]), self.choose([1, 2]))] * x.ndim) if x.ndim else x

    def assign(self, x):
        x, key = x.clone(), self.key(x.shape)
        x[key] = self.like(x[key].shape, x.dtype)
        return x

    def join(self, x):
        parts = [x, *(self.like(x.shape, x.dtype) for _ in range(self.choose([1, 1, 2, 5])))]
        return nb.concat(parts, axis=self.choose(range(x.ndim))) if x.ndim else nb.stack(parts)

    def picks(self, x):
        x, axis = self.axis(x)
        count = self.length(x.size // x.shape[axis])
        lengths = x.shape[axis : axis + self.choose([1, 1, 2])]
        return x, (*[slice(None)] * axis, *(self.indices(length, (count,)) for length in lengths))

    def gather(self, x):
        x, key = self.picks(x)
        return x[key]

    def scatter(self, x):
        x, key = self.picks(self.numeric(x))
        return self.choose([x.at[key].set, x.at[key].add, x.at[key].max, x.at[key].min])(
            self.like(x[key].shape, x.dtype)
        )

    def matmul(self, x):
        x = self.numeric(x if x.ndim else x[None])
        batch, depth = self.choose([(), x.shape[:-2]]), x.shape[-1]
        shape = (*batch, depth, self.length(max(math.prod(batch) * depth, math.prod(x.shape[:-1]))))
        y = self.like(shape, x.dtype) if self.chance(0.5) else self.like((*batch, *shape[:-3:-1]), x.dtype).mT
        return x @ y if self.chance(0.7) or x.ndim < 2 else y.mT @ x.mT

    def dequantise(self, x):
        """A product with weights that are decoded from narrow numbers, in one of several formats."""
        x = bounded(self.floating(x if x.ndim else x[None])).astype("float32")
        x = self.choose([x, (x * 6000).astype("int16").astype("float32")])
        depth, group = x.shape[-1], self.choose([2, 6, 16, 32])
        width = self.length(max(depth, math.prod(x.shape[:-1])))
        is_turned = self.chance(0.6)
        rows, columns = (width, depth) if is_turned else (depth, width)
        groups = -(-columns // group)
        codes, scales = self.like((rows, groups, group), "int8"), bounded(self.like((rows, groups, 1), "float16"))
        packed = codes[..., : group // 2]
        numbers = self.choose(
            [
                lambda: codes,
                lambda: nb.concat([packed & 15, packed >> 4], axis=-1),
                lambda: nb.stack([packed & 15, packed >> 4], axis=-1).flatten(-2),
                lambda: (packed[..., None] >> 4 * nb.arange(2, dtype="int8")).flatten(-2),
                lambda: nb.linspace(-1, 1, 16)[codes & 15],
                lambda: codes.astype("bfloat16"),
            ]
        )()
        weights = (numbers.astype("float32") * scales.astype("float32")).flatten(-2)[:, :columns]
        weights = weights.T if is_turned else weights
        return x @ weights if self.chance(0.8) or x.ndim < 2 else weights.T @ x.mT

    def correlate(self, x):
        """As the gradient of a weight does: the left operand is transposed, and the right is read as it lies."""
        x = self.numeric(x.reshape(-1, 1) if x.ndim != 2 else x)
        return x.mT @ converted(
            self.choose([y for y in (*self.pool, x) if y.ndim == 2 and y.shape[0] == x.shape[0]]), x.dtype
        )

    def attend(self, x):
        """The operands are finite, since what a mask hides may be skipped."""
        x = bounded(self.floating(x.reshape(-1, 1) if x.ndim < 2 else x))
        *batch, queries, width = x.shape
        keys = self.length(math.prod(batch) * max(queries, width) // 4)
        scores = x @ bounded(self.like((*batch, keys, width), x.dtype)).mT / (1000 * width)
        shown = nb.arange(keys) <= nb.arange(queries)[:, None] * self.choose([0, 1, 2]) + self.choose([0, 7, 40])
        bias = nb.where(shown, 0, -math.inf).astype(x.dtype)
        scores = self.choose([scores, nb.where(shown, scores, -math.inf), scores + bias]) * 100
        weights = self.choose([nb.softmax, nb.sigmoid, lambda s: nb.exp(nb.minimum(s, 1))])(scores)
        return weights @ bounded(self.like((*batch, keys, self.choose([2, 9, 17])), x.dtype))

    def recur(self, x):
        if x.ndim < 2 or x.shape[-1] ** 2 > self.most_elements:
            return x
        x = self.floating(x)
        weights = self.like((x.shape[-1],) * 2, x.dtype) / x.shape[-1]
        for _ in range(self.choose([2, 5])):
            x = nb.tanh(x @ weights) + x / 2
        return x

    def image(self, x):
        return self.floating(x).reshape(-1, *(1, 1, 1, *x.shape)[-3:])

    def convolve(self, x):
        x, sizes = self.image(x), (self.choose([1, 2, 3]), self.choose([1, 3]))
        channels, (stride, dilation) = x.shape[1], (self.choose([1, 1, 2]) for _ in "sd")
        groups = self.choose([1, channels]) if channels < 20 else 1
        if self.chance(0.2):
            weight = self.like((channels, self.choose([1, 3]), *sizes), x.dtype)
            return functional.conv_transpose2d(x, weight, stride=stride, groups=groups, dilation=dilation)
        padding = [dilation * (size // 2) for size in sizes]
        weight = self.like((groups * self.choose([1, 2, 5]), channels // groups, *sizes), x.dtype)
        return functional.conv2d(x, weight, None, stride, padding, dilation, groups)

    def pooling(self, x):
        size, pool = self.choose([2, 3, 5]), self.choose([functional.max_pool2d, functional.avg_pool2d])
        return pool(self.image(x), size, self.choose([1, 2]), size // 2)

    def rewrite(self, x):
        """A loop that reads and writes rows of a carry, in any order."""
        x = self.floating(x if x.ndim else x[None])
        count, actions = x.shape[0], [self.choose(range(8)) for _ in range(3)]
        if self.depth:
            return x

        def step(state, i):
            table, row = state
            for action in actions:
                table, row = [
                    lambda t, r: (t.at[i].set(r), r),
                    lambda t, r: (t.at[i // 2].add(r), r),
                    lambda t, r: (t, nb.maximum(r, t[i])),
                    lambda t, r: (t.at[0].set(t[-1]), r),
                    lambda t, r: (t.at[i].set(x[i // 2]), t[i]),
                    lambda t, r: (nb.cond(i % 2 == 0, lambda: t.at[i].set(-r), lambda: t), r),
                    lambda t, r: (t, r - x[i] * nb.abs(x).max()),
                    lambda t, r: (t, t.max(0)),
                ][action](table, row)
            return (table, row), row

        (table, row), rows = nb.scan(step, (x, x[0]), self.indices(count, (self.choose([1, 2, 5]),)))
        return self.choose([table, table, row, rows])

    def descend(self, x):
        """By a gradient that is mostly zeros."""
        x = self.floating(x if x.ndim else x[None])
        rows = self.indices(x.shape[0], (self.choose([1, 3]),))
        gradient, rate = nb.full_like(x, 0).at[rows].add(self.like(x[rows].shape, x.dtype)), self.like((), x.dtype)
        return self.choose([lambda: x - gradient * rate, lambda: x + nb.where(rate > 1, gradient + x, gradient)])()

    def draw(self, x):
        return self.choose(
            [
                lambda: self.choose([nb.rand_like, nb.randn_like, functional.dropout])(self.floating(x)),
                lambda: nb.randint(0, self.choose([2, 100, 2**40]), x.shape),
            ]
        )()

    def special(self, x):
        function = self.choose([*SPECIAL, *OF_POSITIVE])
        return function(self.floating(x) if function in SPECIAL else nb.abs(bounded(self.floating(x))) * 3)

    def tame(self, x):
        """For what is accurate only beside its largest element, and so is not for infinities or halves."""
        x = bounded(self.floating(x))
        return x.astype("float32") if x.dtype.itemsize == 2 else x

    def rotate(self, x):
        x, axis = self.axis(self.tame(x))
        z, other = x + 1j * self.tame(self.like(x.shape, x.dtype)), self.tame(self.like(x.shape, x.dtype))
        n = self.choose([x.shape[axis], 2, 9, 34])
        z = self.choose(
            [
                lambda: self.choose(OF_COMPLEX)(z / 4 + 2),
                lambda: z * z[::-1] / (other + 7j),
                lambda: nb.scan(lambda total, y: (total + y, total), z[0], z)[1] if len(z) < self.most_steps else z,
                lambda: self.choose([nb.fft.fft, nb.fft.ifft, nb.fft.irfft])(z, n, axis),
                lambda: nb.fft.rfft(x, n, axis),
            ]
        )()
        return nb.view_as_real(z) if z.is_complex() and self.chance(0.5) else self.choose([nb.real, nb.imag])(z)

    def factorise(self, x):
        """Of matrices whose diagonals keep them far from singular, and their eigenvalues apart."""
        side, x = self.choose([1, 2, 3, 4, 7]), self.tame(x)
        batch = self.choose([(), (self.length(side * side),)])
        noise, b = (self.tame(self.like((*batch, side, n), x.dtype)) for n in (side, self.choose([1, 3, 9])))
        a = noise / (20 * side) + nb.diag(nb.arange(2, 2 + side, dtype=x.dtype))
        linalg = nb.linalg
        return self.choose(
            [
                lambda: linalg.cholesky(a + a.mT),
                lambda: linalg.solve(a[..., ::-1, :], b),
                lambda: linalg.solve_triangular(a, b, upper=self.chance(0.5)),
                lambda: linalg.lu_solve(*linalg.lu_factor(a[..., ::-1, :]), b),
                lambda: self.choose([linalg.det, linalg.pinv, linalg.eigvalsh, linalg.svdvals])(a),
                lambda: nb.sort(linalg.eigvals(a).real),
                lambda: nb.matmul(*linalg.qr(a)),
            ]
        )()

    def extension(self, x):
        return self.choose([leaky, Doubled(), straight_through])(self.floating(x))

    def region(self, x):
        """Another random program, as the body of something."""
        if self.depth > 1:
            return x
        x, other = x if x.ndim and x.shape[0] < self.most_steps else x[None], self.choose(self.pool)
        bodies = [[(self.choose(STEPS), self.random.getrandbits(32)) for _ in range(length)] for length in (2, 1)]

        def body(y, which=0):
            inner = type(self)([other, y], self.most_elements, is_reversed=self.is_reversed, depth=self.depth + 1)
            last = inner.run(bodies[which])[-1]
            inner.pool = [last]
            return inner.like(y.shape, y.dtype) if self.depth else nb.where(y > 1, y, inner.like(y.shape, y.dtype))

        flag, backwards, turns = self.like(()) > 0, self.chance(0.5), self.whole(self.like(())) % 3
        options = [
            lambda: nb.vmap(body)(x),
            lambda: nb.jit(body)(x),
            lambda: nb.checkpoint(body)(x),
            lambda: nb.cond(flag, body, lambda y: body(y, 1), x),
            lambda: nb.scan(lambda carry, y: (body(nb.maximum(carry, y)), carry), x[0], x, reverse=backwards)[1],
            lambda: nb.scan(lambda pair, y: ((pair[1], body(pair[0])), y), (x[0], x[-1]), x)[0][0],
            lambda: nb.while_loop(lambda s: s[0] < turns, lambda s: (s[0] + 1, body(s[1])), (turns * 0, x))[1],
        ]
        return self.choose(options[: -1 if self.is_reversed else None])()


def bounded(x):
    return nb.clip(nb.where(nb.isnan(x), 1, x), -5, 5)


def converted(x, dtype):
    """A float that is out of an integer's range has no defined value, so none is."""
    dtype = np.dtype(dtype)
    if kind_of(x.dtype) == "f" and dtype.kind in "iu":
        x = nb.clip(nb.where(nb.isnan(x), 1, x), -100 * (dtype.kind == "i"), 100)
    if kind_of(x.dtype) == "f" and dtype.kind == "b":  # noise cannot explain a sum that cancels to exactly 0
        return x > 0
    return x if x.dtype == dtype else x.astype(dtype)


TAKE_EMPTY = {
    *("gentle", "unary", "signs", "combine", "binary", "binary_of_floats", "bits", "compare", "select", "cast"),
    *("reduce", "running", "order", "permute", "slice", "assign", "join", "matmul", "draw"),
}
STEPS = [
    *("combine", "unary", "reduce", "normalise", "reshape", "permute", "matmul", "region"),  # these come twice
    *sorted(TAKE_EMPTY),
    *("locate", "normalise", "reshape", "shift", "gather", "scatter", "attend", "recur", "convolve", "pooling"),
    *("extension", "region", "rewrite", "descend", "special", "rotate", "factorise", "dequantise"),
]
