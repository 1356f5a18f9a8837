"""Clips with more than one sound track."""

from fractions import Fraction

import av
import pytest
from clips import frames_of, packets_of, write_clip
from helpers import scene

from unweather import Restorer


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_every_sound_track_keeps_its_start_and_its_language(suffix, tmp_path):
    first, late = (
        write_clip(
            tmp_path / f"{start}{suffix}", [scene(0)] * 72, Fraction(24000, 1001), sound_from=start
        )
        for start in (0, 1.5)
    )
    source, target = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    with av.open(source, "w") as out, av.open(first) as one, av.open(late) as other:
        copies = {
            track: out.add_stream_from_template(track)
            for track in (*one.streams, *other.streams.audio)
        }
        out.streams[1].metadata["language"], out.streams[2].metadata["language"] = "eng", "fra"
        for packet in [*one.demux(), *other.demux(audio=0)]:
            if packet.size:
                packet.stream = copies[packet.stream]
                out.mux(packet)
    Restorer(strength=0).restore_file(source, target)
    before, after = ([frame.time for frame in frames_of(path)] for path in (source, target))
    assert after == pytest.approx(before, abs=1e-3)
    assert sorted(packets_of(target, "audio")) == sorted(packets_of(source, "audio"))
    with av.open(target) as clip:
        assert [track.language for track in clip.streams.audio] == ["eng", "fra"]
