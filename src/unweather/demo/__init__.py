"""A local web page. It needs the `demo` extra."""

from unweather.demo.server import serve

__all__ = ["serve"]
