"""Keeps samplers on disk for later processes: compiled in JAX's cache, and traced in its export format."""

import contextlib
import dataclasses
import hashlib
import importlib
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax import export
from jax.experimental.compilation_cache import compilation_cache

_OWN = ("constrained_gp", "constrained_gp.models", "constrained_gp.inference")
_TRACED = ("jax", "jaxlib", "numpyro", "optax", "numpy")


@contextlib.contextmanager
def disk_cache() -> Iterator[None]:
    """Give JAX's cache a folder for now, unless the user has chosen one or switched the cache off."""
    # Code for one processor can crash another that shares the home folder.
    processor = _digest(np.show_config("dicts")["SIMD Extensions"])[:12]
    folder, settings = platformdirs.user_cache_path("constrained-gp") / processor, jax.config.values
    wanted = settings["jax_compilation_cache_dir"] is None and settings["jax_enable_compilation_cache"]
    if wanted:
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (wanted and os.access(folder, os.W_OK)):
        yield
        return
    try:
        with setting("jax_compilation_cache_dir", str(folder)):
            compilation_cache.reset_cache()
            yield
    finally:
        compilation_cache.reset_cache()


def call_saved(function: Callable[..., Any], arguments: tuple, role: str, method: Any, layout: Any) -> Any:
    """Call `function` inside a trace, without running its Python if an earlier process has.

    JAX's cache alone cannot do that, since it looks code up by its trace. The function's `role`, the
    `method` and the data's `layout` must determine it.
    """
    settings = jax.config.values
    folder = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if not (folder and os.access(folder, os.W_OK) and _is_own_data(method)):
        return function(*arguments)
    shapes = jax.tree.map(lambda value: jax.ShapeDtypeStruct(value.shape, value.dtype), arguments)
    path = (
        Path(folder) / f"{role}-{_digest((method, layout, shapes, sorted(settings.items()), _CODE))}.export"
    )
    try:
        saved = path.read_bytes()
    except OSError:
        saved = bytes(export.export(jax.jit(function))(*shapes).serialize())
        # No other process may see half a file, and a full disk must not stop a fit.
        with contextlib.suppress(OSError):
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            draft.write_bytes(saved)
            draft.replace(path)
    return export.deserialize(bytearray(saved)).call(*arguments)


@contextlib.contextmanager
def setting(name: str, value: Any) -> Iterator[None]:
    before = jax.config.values[name]
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


def _is_own_data(value: Any) -> bool:
    """Whether its repr and this package's code say all about it. That is not so for a user's distribution."""
    if dataclasses.is_dataclass(value):
        return type(value).__module__.startswith(_OWN) and _is_own_data(tuple(vars(value).values()))
    if isinstance(value, tuple):
        return all(map(_is_own_data, value))
    return isinstance(value, str | int | float | None)


def _code() -> str:
    folders = (Path(importlib.import_module(name).__path__[0]) for name in _OWN)
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    return _digest((sources, [importlib.import_module(name).__version__ for name in _TRACED]))


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


# Taken at import, since an upgrade may change the files under a running process.
_CODE = _code()
