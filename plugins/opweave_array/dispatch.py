"""Given a tensor, NumPy's functions and ufuncs, and SciPy's ufuncs, call ours of the same name."""

import contextlib
import dis
import functools
import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from types import FrameType
from typing import Any, NoReturn

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_array.creation import positions_along
from opweave_array.gathering import take_along_axis
from opweave_array.shapes import expand_dims

_PLUGINS = {  # by the module of a function, where ours are
    "numpy": ow.registry.TOP_LEVEL,
    "numpy.lib.stride_tricks": ow.registry.TOP_LEVEL,
    "numpy.linalg": ("linalg",),
    "numpy.fft": ("fft",),
}
# These want values and nothing else, and so does whatever is called by a package that draws or tests.
_ON_VALUES = frozenset(
    "array2string array_repr array_str copyto may_share_memory save savetxt savez savez_compressed "
    "shares_memory".split()
)
_ON_VALUES_IF_ANY = frozenset({"allclose", "array_equal", "array_equiv"})
_WANT_VALUES = ("matplotlib.", "mpl_toolkits.", "numpy.testing.", "numpy.ma.", "pandas.")
_WITHOUT_VALUES: dict[Any, Any] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: math.prod(a.shape[k] for k in ow.normalize_axes(axis, a.ndim)),
    np.iscomplexobj: lambda x: ow.dtypes.is_complex(x.dtype),
    np.isrealobj: lambda x: not ow.dtypes.is_complex(x.dtype),
}
_IN_PLACE = {
    "copyto": "x = ow.where(mask, values, x)",
    "fill_diagonal": "x = ow.set_diagonal(x, values)",
    "place": "x = x.at[mask].set(values)",
    "put": "x = x.ravel().at[indices].set(values).reshape(x.shape)",
    "put_along_axis": "x = ow.put_along_axis(x, indices, values, axis)",
    "putmask": "x = ow.where(mask, values, x)",
}
_INSTEAD_OF = {
    "out": "a tensor cannot be written into an array, so assign the result, as in y = {name}(...)",
    "where": "write ow.where(mask, {name}(...), other)",
    "dtype": "convert the arguments or the result with .astype(dtype)",
}
_WITHOUT_EFFECT = frozenset({"overwrite_input", "subok"})
_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "fmax": "nanmax",
    "fmin": "nanmin",
    "logical_and": "all",
    "logical_or": "any",
    "logaddexp": "logsumexp",
}
# The ufuncs behind `array.clip` and `scipy.special.zeta`, which are in no public module.
_HIDDEN = {
    "clip": ("np", "clip"),
    "_riemann_zeta": ("scipy.special", "zeta"),
    "_zeta": ("scipy.special", "zeta"),
}
_UPDATES = {"maximum": "max", "minimum": "min"} | {n: n for n in ("add", "subtract", "multiply", "divide")}


def _caller(*beyond: str) -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("opweave.", "opweave_", *beyond)):
        frame = frame.f_back
    return frame


def _caller_wants_values() -> bool:
    return _caller().f_globals.get("__name__", "").startswith(_WANT_VALUES)


def _refuse(message: str, kind: type[TypeError] = TypeError) -> NoReturn:
    frame = _caller("numpy.", "scipy.")
    raise kind(f"{message}, at {PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}")


def _lacking(name: str) -> NoReturn:
    _refuse(
        f"{name} has no counterpart in opweave: give it np.asarray(x), which is the value of x without its "
        "gradient, or write it with opweave's functions, or declare it with @ow.elementwise or @ow.op"
    )


def _lacking_argument(name: str, argument: str) -> NoReturn:
    instead = _INSTEAD_OF.get(argument, "leave it out, or pass np.asarray(x), which has no gradient")
    _refuse(f"{name} takes no {argument}= with tensors: {instead.format(name=name)}")


def _values(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_values, item))
    if type(item) is dict:
        return {key: _values(value) for key, value in item.items()}
    return item.numpy() if isinstance(item, Tensor) else item


def _named(name: str, plugins: Sequence[str]) -> Any:
    modules = (ow.registry.load(ow.registry.PLUGINS, plugin) for plugin in plugins)
    return next((getattr(module, name) for module in modules if name in module.__all__), None)


@functools.cache
def _parameters(function: Any) -> Mapping[str, inspect.Parameter] | None:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # before 2.4, NumPy's functions in C have no signature
        return None


def _takes(function: Any, keyword: str) -> bool:
    known = _parameters(function) or {}
    return keyword in known or any(p.kind == p.VAR_KEYWORD for p in known.values())


def _call(name: str, theirs: Any, ours: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call `ours`, with the optional arguments by name, since it lacks some of NumPy's between them."""
    known, positional, keywords = _parameters(theirs) or {}, list(args), dict(kwargs)
    order = [p for p in known.values() if p.kind != p.KEYWORD_ONLY and p.kind != p.VAR_KEYWORD]
    if known and all(p.kind != p.VAR_POSITIONAL for p in order):
        given = dict(zip(known, args, strict=False)) | keywords
        leading = [p.name for p in order if p.default is p.empty or p.kind == p.POSITIONAL_ONLY]
        positional = [given.pop(key) for key in leading if key in given]
        keywords = given
    for key, value in list(keywords.items()):
        default = known[key].default if key in known else None
        if value is default or (isinstance(value, str) and value == default):
            del keywords[key]
        elif not _takes(ours, key):
            if key not in _WITHOUT_EFFECT and (key != "order" or value not in (None, "C", "K", "A")):
                _lacking_argument(name, key)
            del keywords[key]
    return ours(*positional, **keywords)


def call_function(
    _tensor: Tensor, function: Any, types: Sequence[type], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """`Tensor.__array_function__`."""
    if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
        return NotImplemented
    module, short = function.__module__, function.__name__
    name = f"{module.replace('numpy', 'np', 1)}.{short}"
    if short in _IN_PLACE and (short != "copyto" or isinstance(args[0] if args else kwargs["dst"], Tensor)):
        _refuse(f"{name} works in place, which a tensor cannot: write {_IN_PLACE[short]}")
    if short in _ON_VALUES or _caller_wants_values():
        return function(*_values(args), **_values(dict(kwargs)))
    if function in _WITHOUT_VALUES:
        return _WITHOUT_VALUES[function](*args, **kwargs)
    ours = _named(short, _PLUGINS.get(module, ()))
    if short in _ON_VALUES_IF_ANY:
        with contextlib.suppress(*[ow.NoValueError] if ours else []):
            return function(*_values(args), **_values(dict(kwargs)))
    if module == "numpy" and short == "array":
        ours = ow.array
    return _lacking(name) if ours is None else _call(name, function, ours, args, kwargs)


@functools.cache
def _for_ufunc(ufunc: np.ufunc) -> tuple[str, Any]:
    """The name to show for a ufunc, and our function for it, if there is one."""
    short = ufunc.__name__
    if short in _HIDDEN:
        package, short = _HIDDEN[short]
        return f"{package}.{short}", _named(short, ("math", "special"))
    if getattr(np, short, None) is ufunc or getattr(ufunc, "__module__", "").startswith("numpy"):
        return f"np.{short}", _named(short, ow.registry.TOP_LEVEL)
    special = vars(sys.modules.get("scipy.special._ufuncs") or object)
    # One ufunc may have several names, as psi and digamma, or be in scipy.special under a wrapper.
    public = vars(sys.modules.get("scipy.special") or object)
    names = [short] * (special.get(short) is ufunc) + [key for key, value in public.items() if value is ufunc]
    found = (_named(key, ("special", "math")) for key in names)
    return f"scipy.special.{short}" if names else short, next(filter(None, found), None)


def call_ufunc(_tensor: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`Tensor.__array_ufunc__`, which also serves `array + tensor`."""
    name, ours = _for_ufunc(ufunc)
    if method == "at":
        update = f"{_UPDATES[ufunc.__name__]}(v)" if ufunc.__name__ in _UPDATES else "apply(function)"
        _refuse(f"{name}.at works in place, which a tensor cannot: write x = ow.asarray(x).at[i].{update}")
    if _caller_wants_values() and not any(isinstance(x, Tensor) for x in kwargs.get("out", ())):
        return getattr(ufunc, method)(*_values(inputs), **_values(kwargs))
    if ours is None:
        _lacking(name)
    if method == "__call__":
        if not kwargs:
            return ours(*inputs)
        if kwargs.keys() == {"out"} and kwargs["out"][0] is inputs[0] and _is_augmented_assignment():
            shared = _references(inputs[0]) > _references_of_one_name()
            return _assigned(inputs[0], ours(*inputs), shared=shared)
    elif method == "outer":
        first, second = inputs
        rank = ow.as_tensor(second).ndim
        inputs = (expand_dims(first, range(-rank, 0)) if rank and np.ndim(first) else first, second)
    else:
        ours = _along_an_axis(ufunc.__name__, method) or _lacking(f"{name}.{method}")
        name, kwargs = f"{name}.{method}", {"axis": 0} | kwargs
    given = {key: value for key, value in kwargs.items() if not _is_default(key, value)}
    for key in given:
        if not _takes(ours, key):
            _lacking_argument(name, key)
    return ours(*inputs, **given)


def _is_default(keyword: str, value: Any) -> bool:
    return keyword in _WITHOUT_EFFECT or (keyword, id(value)) in (("dtype", id(None)), ("where", id(True)))


def _is_augmented_assignment() -> bool:
    """Whether the call comes from `array += tensor`, which NumPy passes on as if it were `out=array`."""
    frame = _caller()
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


def _references(array: Any) -> float:
    """Count the references to an array and to the one that owns its memory, beside the link between them."""
    count, owner = sys.getrefcount(array), array.base
    if owner is None:
        return count
    if type(owner) is not np.ndarray or owner.base is not None:
        return math.inf
    del owner
    return count + sys.getrefcount(array.base) - 2  # the link and the argument


@functools.cache
def _references_of_one_name() -> float:
    """What `_references` finds in `a += x` if only `a` holds the array. Python and NumPy add their own."""

    class Counter:
        def __array_ufunc__(self, _ufunc: np.ufunc, _method: str, *inputs: Any, **_kwargs: Any) -> float:
            return _references(inputs[0])

    array: Any = np.zeros(1)
    array += Counter()
    return array


def _assigned(array: np.ndarray, result: Tensor, *, shared: bool) -> Tensor:
    """The name goes on with the tensor and its gradient. Whoever else holds the array must get the value."""
    if not np.can_cast(result.dtype, array.dtype, "same_kind"):
        _refuse(f"a result of {result.dtype} cannot go into an array of {array.dtype}: write a = a + x")
    if result.shape is not None and result.shape != array.shape:
        _refuse(f"a result of shape {result.shape} cannot go into an array of {array.shape}: write a = a + x")
    result = ow.astype(result, array.dtype)
    if not shared:
        return result
    try:
        value = None if _reads_a_variable(result) else result.numpy()
    except ow.NoValueError:
        value = None
    if value is None:
        _refuse(
            "a NumPy array cannot take a tensor that has no value or carries a gradient, and this one is "
            "also held by another name or a view, which would miss the change: write a = a + x and pass "
            "the result on, or a = ow.asarray(a).at[i].add(x) for a part, or a += x.numpy() for the value",
            ow.NoValueError,
        )
    array[...] = value
    return result


def _reads_a_variable(tensor: Tensor) -> bool:
    return any(isinstance(x, ow.Variable) and ow.dtypes.is_inexact(x.dtype) for x in ow.walk([tensor]))


def _along_an_axis(ufunc: str, method: str) -> Any:
    if method == "reduce":
        return _named(_REDUCTIONS.get(ufunc, ""), ow.registry.TOP_LEVEL)
    scans = {
        "add": ow.cumsum,
        "multiply": ow.cumprod,
        "logaddexp": _running_logsumexp,
        "maximum": _running_max,
        "minimum": _running_min,
        "logical_and": ow.all.cumulative,
        "logical_or": ow.any.cumulative,
    }
    return scans.get(ufunc) if method == "accumulate" else None


def _running_logsumexp(x: Tensor, axis: int) -> Tensor:
    rows = ow.moveaxis(ow.astype(x, ow.logaddexp(x, x).dtype), axis, 0)
    first = ow.full(rows.shape[1:], -math.inf, rows.dtype)
    return ow.moveaxis(ow.scan(lambda total, row: (ow.logaddexp(total, row),) * 2, first, rows)[1], 0, axis)


def _running_extreme(reduction: Any, x: Tensor, axis: int) -> Tensor:
    """Picks the latest element that equals the running extreme, which then gets its gradient."""
    axis = ow.normalize_axis(axis, x.ndim)
    leads = (x == reduction.cumulative(ow.stop_gradient(x), axis)) | (x != x)
    places = ow.where(leads, positions_along(x.shape[axis], axis, x.ndim), 0)
    return take_along_axis(x, ow.max.cumulative(places, axis), axis)


def _running_max(x: Tensor, axis: int) -> Tensor:
    return _running_extreme(ow.max, x, axis)


def _running_min(x: Tensor, axis: int) -> Tensor:
    return _running_extreme(ow.min, x, axis)
