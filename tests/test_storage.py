"""Files on a disk: finding them, and writing them safely."""

import os

import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin
import pytest
from helpers import copied

from unweather import FileError, media
from unweather.media import Page, Picture


def test_a_full_disk_leaves_the_old_file_and_nothing_else(photo, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.png").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(FileError, match=r"a\.png: cannot be written: No space"):
        media.write(Picture("", [Page(photo)]), tmp_path / "a.png")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_private_photo_gets_a_private_copy(photo, tmp_path):
    PIL.Image.fromarray(photo).save(tmp_path / "a.png")
    (tmp_path / "a.png").chmod(0o400)
    assert copied(tmp_path / "a.png").stat().st_mode & 0o777 == 0o600


def test_the_walk_follows_links_but_not_loops_or_clutter(tmp_path):
    for name in ("shoot/a.jpg", "shoot/@eaDir/thumb.jpg", "elsewhere/b.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "shoot/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "shoot")
    assert [path.name for path in media.find_pictures(tmp_path / "shoot")] == ["a.jpg", "b.jpg"]
