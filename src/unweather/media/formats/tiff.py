"""TIFF. libvips codes each page's pixels, and the page's other tags are carried over."""

from unweather.media import directories, metadata
from unweather.media.directories import UNDEFINED, Directory, Tag, number
from unweather.media.formats import _vips
from unweather.media.picture import Page, Picture, Refused, check_size

_SUBFILE, _WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC = 254, 256, 257, 258, 259, 262
_STRIP_OFFSETS, _STRIP_SIZES, _SUB_DIRECTORIES, _EXTRA_SAMPLES = 273, 279, 330, 338
_XMP, _IPTC, _PHOTOSHOP, _ICC, _DNG_VERSION = 700, 33723, 34377, 34675, 50706
# How the pixels are coded: the encoder says this anew.
_CODING = {
    *(_WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC, _STRIP_OFFSETS, _STRIP_SIZES),
    *(266, 277, 278, 284, 292, 293, 317, 320, 322, 323, 324, 325, 332, _EXTRA_SAMPLES, 339, 347),
    *range(512, 533),
}
# Free space, value ranges, smaller copies, Photoshop's layers and the C2PA signature.
_STALE = {288, 289, 280, 281, 340, 341, _SUB_DIRECTORIES, 37724, 52545}
_COMPRESSIONS = {1: "none", 5: "lzw", 32773: "packbits"}
_YCBCR, _JPEG = 6, (6, 7)
_CLASSIC_LIMIT = 2**31


def decode(data: bytes) -> Picture:
    chain = [directory.tags for directory in directories.read(data)]
    # Bit 0 marks a thumbnail, or a level of a pyramid.
    full = {index: tags for index, tags in enumerate(chain) if not number(tags, _SUBFILE, 0) & 1}
    if (
        _DNG_VERSION in chain[0]
        or data[8:10] == b"CR"
        or (not full and _SUB_DIRECTORIES in chain[0])
    ):
        raise Refused("a camera's raw file; develop it to TIFF or JPEG first")
    full = full or {0: chain[0]}
    check_size(sum(number(tags, _WIDTH, 0) * number(tags, _HEIGHT, 0) for tags in full.values()))
    return Picture("TIFF", [_decode_page(data, index, tags) for index, tags in full.items()])


def _decode_page(data: bytes, index: int, tags: Directory) -> Page:
    photometric, bits = number(tags, _PHOTOMETRIC, 1), number(tags, _BITS, 1)
    if photometric == _YCBCR and number(tags, _COMPRESSION, 1) not in _JPEG:
        raise Refused("YCbCr TIFF is supported only with JPEG compression; convert it to RGB")
    if bits > 32:
        raise Refused(f"{bits}-bit TIFF is not supported; save it as float32")
    image = _vips.load("tiff", data, page=index, unlimited=True)
    pixels = _vips.pixels_of(image)
    grey = photometric < 2
    if grey and image.bands > 2:
        raise Refused(f"{image.bands} channels that are not RGB; save each as its own page")
    kept = {code: tag for code, tag in tags.items() if code not in _CODING | _STALE}
    for code, clean in ((_XMP, metadata.clean_xmp), (_PHOTOSHOP, metadata.clean_photoshop)):
        if code in kept:
            kept[code] = Tag(kept[code].type, clean(kept[code].data) or b"\0")
    # libvips undoes premultiplied alpha (1), so only the other kinds still hold.
    if _EXTRA_SAMPLES in tags and 1 not in tags[_EXTRA_SAMPLES].numbers():
        kept[_EXTRA_SAMPLES] = tags[_EXTRA_SAMPLES]
    if photometric == 0 and pixels.dtype.kind == "f":  # libvips inverts only whole numbers
        kept[_PHOTOMETRIC] = tags[_PHOTOMETRIC]
    exif = directories.Writer()
    exif.add_page({c: tag for c, tag in kept.items() if c not in (_XMP, _IPTC, _PHOTOSHOP, _ICC)})
    return Page(
        pixels,
        cmyk=image.interpretation == "cmyk",
        spare=number(tags, _EXTRA_SAMPLES, 2) == 0,
        bits=bits if bits < 8 and grey and image.bands == 1 else None,
        orientation=metadata.orientation_of(tags),
        exif=bytes(exif.data),
        icc=kept[_ICC].data if _ICC in kept else None,
        xmp=kept[_XMP].data if _XMP in kept else None,
        dpi=metadata.dpi_of(tags),
        native={"tags": kept, "compression": number(tags, _COMPRESSION, 1)},
    )


def encode(picture: Picture) -> bytes:
    big = sum(page.pixels.nbytes for page in picture.pages) > _CLASSIC_LIMIT
    writer, pages = directories.Writer(big), []
    for page in picture.pages:
        packed = page.bits in (1, 2, 4)
        coded = _vips.image_of(page).tiffsave_buffer(
            compression=_COMPRESSIONS.get(page.native.get("compression", 0), "deflate"),
            bitdepth=page.bits if packed else 0,
            predictor="none" if packed or page.pixels.dtype.kind == "f" else "horizontal",
            bigtiff=big,
            keep="none",
        )
        fresh = next(directories.read(coded)).tags
        strips = zip(fresh[_STRIP_OFFSETS].numbers(), fresh[_STRIP_SIZES].numbers(), strict=True)
        offsets = [writer.add_bytes(coded[start : start + size], False) for start, size in strips]
        tags = {code: tag for code, tag in fresh.items() if code in _CODING}
        tags |= page.native["tags"] if page.native else _new_tags(page)
        pages.append(tags | {_STRIP_OFFSETS: Tag.of(writer.offset_type, *offsets)})
    # After all the pixels, which ImageJ expects to find in one run.
    for tags in pages:
        writer.add_page(tags)
    return bytes(writer.data)


def _new_tags(page: Page) -> Directory:
    tags = {code: tag for code, tag in metadata.exif_tags(page.exif).items() if code not in _CODING}
    if page.icc:
        tags[_ICC] = Tag(UNDEFINED, page.icc)
    if page.xmp:
        tags[_XMP] = Tag(1, page.xmp)
    if page.dpi:
        tags |= metadata.resolution_tags(page.dpi)
    return tags
