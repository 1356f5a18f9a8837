"""Copying a video with new pixels, a frame at a time."""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from unweather.errors import FileError
from unweather.media.picture import Page, Pixels, Refused, check_size
from unweather.media.video import CONTAINERS
from unweather.media.video.tracks import Track
from unweather.storage import writing

log = logging.getLogger(__name__)

# A playlist under a video's name would otherwise have other files, or the network, opened.
_SAFE = {"format_whitelist": "mov,matroska,avi,mpegts", "protocol_whitelist": "none"}
# These describe the old coding.
_STALE = ("ENCODER", "BPS", "NUMBER_OF_", "_STATISTICS_", "DURATION")


def recode(
    source: Path,
    target: Path,
    mode: int,
    new_change: Callable[[], Callable[[Page], Pixels]],
    progress: Callable[[float], None],
) -> None:
    """Each video track gets a change of its own. The other tracks are copied as they are."""
    format = CONTAINERS[target.suffix.lower()]
    try:
        with _opened(source) as given, writing(target, mode) as file:
            options = _options_for(format, given)
            with av.open(file, "w", format, options, metadata_errors="surrogateescape") as output:
                tracks, copies = _add_streams(source, given, output, new_change)
                _pass_packets(given, output, tracks, copies, progress)
    except Refused as error:
        raise FileError(f"{source}: {error}") from error
    except av.FFmpegError as error:
        cause = f"truncated, damaged or not a video ({error.strerror}); get a whole copy"
        raise FileError(f"{source}: {cause}") from error


@contextmanager
def _opened(path: Path) -> Iterator[InputContainer]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise Refused(f"cannot be read: {error.strerror}") from error
    with file, av.open(file, "r", options=_SAFE, metadata_errors="surrogateescape") as container:
        yield container


def _options_for(format: str, given: InputContainer) -> dict[str, str]:
    """Phones keep the place and the camera under keys that MP4 writes only when told to."""
    dotted = format in ("mp4", "mov") and any("." in key for key in given.metadata)
    return {"movflags": "use_metadata_tags"} if dotted else {}


def _add_streams(
    source: Path,
    given: InputContainer,
    output: OutputContainer,
    new_change: Callable[[], Callable[[Page], Pixels]],
) -> tuple[dict[int, Track], dict[int, Stream]]:
    tracks, copies = {}, {}
    for stream in given.streams:
        written: Stream
        if (
            isinstance(stream, av.VideoStream)
            and Disposition.attached_pic not in stream.disposition
        ):
            check_size(stream.width * stream.height)
            with _opened(source) as again:
                first = next(again.decode(again.streams[stream.index]), None)  # type: ignore[call-overload]
            if first is None:
                raise Refused("its video has no frames")
            tracks[stream.index] = Track(stream, first, output, new_change())
            written = tracks[stream.index].written
        elif _fits(stream, output.format.name):
            written = copies[stream.index] = _add_copy(stream, output)
        elif stream.type in ("audio", "subtitle"):
            raise Refused(f"{output.format.name} cannot hold its {stream.type}; write .mkv instead")
        else:
            if "timecode" not in stream.metadata:  # which is made anew from the video's tags
                log.warning("%s: its %s track %d is left out", source, stream.type, stream.index)
            continue
        written.disposition = stream.disposition
        written.metadata.update(_still_true(stream.metadata))
    if not tracks:
        raise Refused("there is no video in it")
    output.metadata.update(_still_true(given.metadata))
    output.set_chapters(given.chapters())
    return tracks, copies


def _add_copy(stream: Stream, output: OutputContainer) -> Stream:
    return output.add_stream_from_template(stream, opaque=True)


def _fits(stream: Stream, format: str) -> bool:
    """Only writing a header tells."""
    # FFmpeg labels any data track that it writes as GoPro's.
    if stream.type in ("data", "unknown") and "GoPro MET" not in str(stream.metadata):
        return False
    with suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(), "w", format) as trial:
        if stream.type != "audio":  # some containers want a track that sets the time
            trial.add_stream("libvpx-vp9" if format == "webm" else "mpeg4")
        _add_copy(stream, trial)
        trial.start_encoding()
        return True
    return False


def _still_true(metadata: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in metadata.items() if not key.upper().startswith(_STALE)}


def _pass_packets(
    given: InputContainer,
    output: OutputContainer,
    tracks: dict[int, Track],
    copies: dict[int, Stream],
    progress: Callable[[float], None],
) -> None:
    start, length = ((time or 0) / av.time_base for time in (given.start_time, given.duration))
    reached, counts = 0.0, dict.fromkeys(tracks, 0)
    packet: Any
    for packet in given.demux():
        index = packet.stream.index
        if packet.pts is not None:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if index in tracks:
            counts[index] += packet.size > 0
            output.mux(list(tracks[index].recode(packet)))
            progress(min(1, max(0, (reached - start) / length)) if length else 0)
        elif index in copies and packet.size:
            packet.stream = copies[index]
            output.mux(packet)
    for index, track in tracks.items():
        listed = len(track.stream.index_entries) if "mov" in given.format.name else 0
        if counts[index] < listed or 0 < reached < length - max(0.5, length / 100):
            raise Refused(f"truncated at {reached:.1f} of {length:.1f} seconds; get a whole copy")
        output.mux(list(track.encode(None)))
