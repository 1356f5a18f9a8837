"""What the page shows, and what its controls do."""

import html
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
import PIL.Image
import PIL.ImageCms

from unweather import media, visualize
from unweather.checkpoints import load_model
from unweather.data.pages import colours_of
from unweather.errors import UnweatherError
from unweather.fixes import FIXES, USUAL_FIXES
from unweather.inference import Restorer
from unweather.inference.surveying import surveyor_of

_PREVIEW_SIDE = 2048


def build_page(models: Sequence[str], options: dict[str, Any]) -> gr.Blocks:
    networks = {name: load_model(name) for name in models}
    for network in networks.values():  # a wrong option should fail now, in the terminal
        Restorer(network, **options)

    def restore(
        upload: str | None,
        fixes: list[str],
        model: str,
        strength: float,
        progress: gr.Progress = gr.Progress(),  # noqa: B008 (Gradio finds it by this default)
    ) -> tuple[Any, Any]:
        if upload is None:
            return None, gr.DownloadButton(interactive=False)
        source, network = Path(upload), networks[model]
        # Beside the upload, whose folder is named for its content: a new result replaces the old.
        target = source.with_stem(f"{source.stem}.restored")
        before = _preview(source)
        fix = fixes if surveyor_of(network) else None
        restorer = Restorer(network, fix=fix, strength=strength, **options)
        restorer.restore_file(source, target, lambda share: progress(share, "Restoring"))
        after = _preview(target)
        return (before.resize(after.size), after), gr.DownloadButton(value=target, interactive=True)

    def priors(upload: str | None, model: str) -> list[tuple[PIL.Image.Image, str]]:
        pictures = visualize.inspect(upload, networks[model]) if upload else {}
        return [(picture, name) for name, picture in pictures.items()]

    with gr.Blocks(title="unweather", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        gr.Markdown("# unweather\nYour photo stays on this machine.")
        with gr.Row():
            with gr.Column(scale=1, min_width=280):
                # An Image would save the photo again, without its metadata and its depth.
                upload = gr.File(label="Photo", height=160)
                told = surveyor_of(networks[models[0]]) is not None
                fixes = gr.CheckboxGroup(FIXES, value=[*USUAL_FIXES], label="Fix", visible=told)
                model = gr.Dropdown([(Path(name).name, name) for name in models], label="Model")
                strength = gr.Slider(0, 1, value=1, step=0.05, label="Strength")
                again = gr.Button("Restore", variant="primary")
                download = gr.DownloadButton("Download at full size", interactive=False)
            with gr.Column(scale=3):
                with gr.Tab("Before and after"):
                    slider = gr.ImageSlider(
                        show_label=False,
                        format="png",
                        buttons=["fullscreen"],
                        interactive=False,
                        max_height=720,
                    )
                with gr.Tab("Priors"):
                    gallery = gr.Gallery(
                        show_label=False,
                        format="png",
                        columns=2,
                        object_fit="contain",
                        buttons=["fullscreen"],
                        height="auto",
                    )

        def forget() -> tuple[Any, ...]:
            return None, gr.DownloadButton(interactive=False), None

        # Cleared first, so that a failure cannot leave another photo's result on show.
        gr.on([upload.change, again.click], forget, None, [slider, download, gallery]).then(
            _explained(restore),
            [upload, fixes, model, strength],
            [slider, download],
            show_progress_on=slider,
        ).success(_explained(priors), [upload, model], gallery)
        model.change(
            lambda name: gr.update(visible=bool(surveyor_of(networks[name]))), model, fixes
        )
    return page


def _explained(action: Callable[..., Any]) -> Callable[..., Any]:
    """A user's mistake becomes a message. Gradio shows those as HTML."""

    @wraps(action)
    def explained(upload: str | None, *arguments: Any) -> Any:
        try:
            return action(upload, *arguments)
        except UnweatherError as error:
            message = str(error).replace(upload, Path(upload).name) if upload else str(error)
            raise gr.Error(html.escape(message), print_exception=False) from error

    return explained


def _preview(path: Path) -> PIL.Image.Image:
    """Upright, in sRGB, and no larger than a screen."""
    page = media.read(path).pages[0]
    pixels = colours_of(page)
    if pixels.dtype != np.uint8:
        pixels = media.from_float(media.to_float(pixels), np.dtype(np.uint8))
    picture = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    if page.icc and picture.mode == "RGB" and not page.cmyk:
        with suppress(PIL.ImageCms.PyCMSError):  # a broken profile is ignored, as browsers do
            screen = PIL.ImageCms.createProfile("sRGB")
            PIL.ImageCms.profileToProfile(picture, io.BytesIO(page.icc), screen, inPlace=True)
    return picture
