"""One video track on its way from the input to the output."""

from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer
from av.video.stream import VideoStream

from unweather.media.picture import Page, Pixels, Refused
from unweather.media.video.frames import COLOUR_TAGS, Planes, as_planar

# By codec, its encoder, with settings at which the loss is hard to see. Others become the first.
_ENCODERS = {
    "h264": ("libx264", {"crf": "15", "preset": "veryfast"}),
    "hevc": ("libx265", {"crf": "16", "preset": "veryfast", "x265-params": "log-level=none"}),
    "vp9": ("libvpx-vp9", {"crf": "16", "b": "0", "cpu-used": "5", "row-mt": "1"}),
    "prores": ("prores_ks", {}),
    "mjpeg": ("mjpeg", {"qmin": "2", "qmax": "2"}),
    "ffv1": ("ffv1", {}),
}
_NOT_WRITTEN = {
    "MASTERING_DISPLAY_METADATA": "HDR10 metadata",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "DOVI_METADATA": "Dolby Vision metadata",
    "SPHERICAL": "360-degree projection",
    "STEREO3D": "stereo layout",
    "A53_CC": "closed captions",
}
_HDR_CURVES = (16, 18)
_ORIENTATIONS = {0: 1, 90: 8, 180: 3, 270: 6}


class Track:
    """`first` is its first frame, which tells what the container does not."""

    def __init__(
        self,
        stream: VideoStream,
        first: av.VideoFrame,
        output: OutputContainer,
        change: Callable[[Page], Pixels],
    ) -> None:
        if first.interlaced_frame:
            raise Refused(
                "it is interlaced, and its combing would be smeared; deinterlace it first"
            )
        self.stream, self.change, self.shape = stream, change, (first.width, first.height)
        self.rate = stream.guessed_rate or stream.average_rate or Fraction(25)
        self.orientation = _ORIENTATIONS.get(first.rotation % 360, 1)
        self.last_time = self.next_time = self.undecoded = 0
        self.slots: deque[int] = deque()
        self.side_data = {kind.name: bytes(data) for kind, data in first.side_data.items()}
        self.durations: dict[int | None, int | None] = {}
        like = self._changed(first)
        self.pixel_format = like.format.name.replace("j", "")
        self.written = self._add_to(output, like)
        if matrix := self.side_data.get("DISPLAYMATRIX"):
            self.written.set_display_matrix(np.frombuffer(matrix, np.int32).tolist())

    def recode(self, packet: av.Packet[VideoStream]) -> Iterator[av.Packet[VideoStream]]:
        if self.stream.container.format.name == "avi" and packet.dts is not None:
            self.slots.append(packet.dts)
        try:
            frames = self.stream.decode(packet)
        except av.InvalidDataError:  # the frame before is shown for longer
            frames, self.undecoded = [], self.undecoded + 1
        for frame in frames:
            if self.slots:  # AVI has a slot for each frame, and no times
                frame.pts = self.slots.popleft()
            if (frame.width, frame.height) != self.shape:
                raise Refused("its size changes on the way; cut it into parts")
            result = self._changed(frame)
            # A frame with no time of its own, or with one that goes back, follows the last.
            if frame.pts is None or (self.next_time and frame.pts <= self.last_time):
                result.pts = self.next_time
            assert result.pts is not None
            assert self.stream.time_base is not None
            usual = max(1, round(1 / (self.rate * self.stream.time_base)))
            result.duration, result.time_base = frame.duration or usual, self.stream.time_base
            self.last_time = result.pts
            self.next_time = result.pts + result.duration
            self.durations[result.pts] = result.duration
            yield from self.encode(result)

    def encode(self, frame: av.VideoFrame | None) -> Iterator[av.Packet[VideoStream]]:
        """With None, what the encoder still holds. Not every encoder passes durations on."""
        for packet in self.written.encode(frame):
            packet.duration = self.durations.pop(packet.pts, packet.duration)
            yield packet

    def losses(self) -> list[str]:
        lost = [words for name, words in _NOT_WRITTEN.items() if name in self.side_data]
        return lost + [f"{self.undecoded} frames that cannot be decoded"] * bool(self.undecoded)

    def _changed(self, frame: av.VideoFrame) -> av.VideoFrame:
        planes = Planes(as_planar(frame))
        page = Page(
            planes.rgb,
            coded_colour=frame.color_trc in _HDR_CURVES,
            orientation=self.orientation,
            duration=1000 / float(self.rate),
        )
        return planes.changed_to(self.change(page))

    def _hdr10(self) -> Iterator[str]:
        if data := self.side_data.pop("MASTERING_DISPLAY_METADATA", None):
            ratios = np.frombuffer(data, np.int32, 20).reshape(10, 2)
            units = ratios[:, 0] / ratios[:, 1].clip(1) * ([50000] * 8 + [10000] * 2)
            form = "master-display=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})"
            yield form.format(*units.round().astype(int))
        if data := self.side_data.pop("CONTENT_LIGHT_LEVEL", None):
            yield "max-cll={},{}".format(*np.frombuffer(data, np.uint32, 2))

    def _add_to(self, output: OutputContainer, like: av.VideoFrame) -> VideoStream:
        for codec in (self.stream.codec_context.codec.canonical_name, "h264", "hevc", "vp9"):
            encoder, options = _ENCODERS.get(codec, ("", {}))
            # MPEG-TS does not say what it holds.
            held = (
                ("libx264", "libx265")
                if output.format.name == "mpegts"
                else output.supported_codecs
            )
            fits = encoder in held and self.pixel_format in [
                format.name for format in av.Codec(encoder, "w").video_formats or ()
            ]
            if fits:
                break
        else:
            raise Refused(f"no encoder for {output.format.name} takes {self.pixel_format}")
        if encoder.startswith("libx26") and (like.width % 2 or like.height % 2):
            self.pixel_format = "yuv444p" + self.pixel_format[7:]  # the others need even sides
        if encoder == "libx265":
            options = options | {"x265-params": ":".join([options["x265-params"], *self._hdr10()])}
        written = output.add_stream(encoder, self.rate, dict(options))
        assert isinstance(written, VideoStream)
        context = written.codec_context
        context.width, context.height, context.pix_fmt = like.width, like.height, self.pixel_format
        assert self.stream.time_base is not None
        context.time_base = written.time_base = self.stream.time_base
        # Frames out of order would lose their times in AVI, and the last its length in MP4.
        context.thread_type, context.max_b_frames = "AUTO", 0
        for name in COLOUR_TAGS:
            setattr(context, name, getattr(like, name))
        if self.stream.sample_aspect_ratio:
            context.sample_aspect_ratio = self.stream.sample_aspect_ratio
        if encoder == "libx265" and output.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players take no other
        return written
