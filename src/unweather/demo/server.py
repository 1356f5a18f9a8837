"""Serving the page so that nothing leaves the machine, and nothing stays on it."""

import os
import signal
import tempfile
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from unweather.errors import UsageError

_LOOPBACK = "127.0.0.1"
# The browser then refuses whatever Gradio's page would fetch from elsewhere.
_OWN_CONTENT = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"


def serve(models: Sequence[str], port: int, **options: Any) -> None:
    """Until it is interrupted. `options` are `Restorer`'s."""
    if not 0 < port < 2**16:
        raise UsageError(f"a port is from 1 to 65535, not {port}")
    # Gradio's own folder for uploads is shared with other users, and outlives the process.
    with tempfile.TemporaryDirectory(prefix="unweather-", ignore_cleanup_errors=True) as folder:
        os.environ.update(GRADIO_TEMP_DIR=folder, GRADIO_ANALYTICS_ENABLED="False")
        import gradio
        from starlette.middleware import Middleware
        from starlette.middleware.base import BaseHTTPMiddleware
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from unweather.demo.page import build_page

        page = build_page(models, options)
        guards = [
            Middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"]),
            Middleware(BaseHTTPMiddleware, dispatch=_forbid_other_hosts),
        ]
        try:
            page.launch(
                server_name=_LOOPBACK,
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                quiet=True,
                prevent_thread_lock=True,
                footer_links=[],
                theme=gradio.themes.Default(font=["system-ui"], font_mono=["monospace"]),
                app_kwargs={"middleware": guards},
            )
        except OSError as error:
            raise UsageError(f"port {port} is taken; give another with --port") from error
        stopped = threading.Event()
        for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            signal.signal(ending, lambda *_: stopped.set())
        print(f"http://{_LOOPBACK}:{port}", flush=True)
        try:
            while not stopped.wait(0.5):  # Windows delivers Ctrl-C only between waits
                pass
        finally:
            page.close(verbose=False)


async def _forbid_other_hosts(request: Any, answer: Callable[[Any], Awaitable[Any]]) -> Any:
    response = await answer(request)
    response.headers["Content-Security-Policy"] = _OWN_CONTENT
    return response
