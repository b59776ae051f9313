"""Writes photos with the EXIF and XMP metadata of a drone."""

import io

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

POSITION_TAGS = {
    GPS.GPSLatitudeRef: "N",
    GPS.GPSLatitude: (47.0, 6.0, 0.0),
    GPS.GPSLongitudeRef: "E",
    GPS.GPSLongitude: (8.0, 12.0, 0.0),
}
TIME_TAGS = {Base.DateTimeOriginal: "2025:06:15 10:20:30", Base.OffsetTimeOriginal: "+08:00"}
UNIX_TIME_S = 1_749_954_030  # of TIME_TAGS


def write_geotagged_photo(path, pixels, gps=POSITION_TAGS, tags=TIME_TAGS, orientation=1, xmp=None, **dji):
    """Write BGR `pixels` as a JPEG with GPS tags, Exif `tags`, and `xmp` or else the properties `dji`."""
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    exif[IFD.GPSInfo], exif[IFD.Exif] = dict(gps), dict(tags)
    stream = io.BytesIO()
    Image.fromarray(pixels[..., ::-1].copy()).save(stream, "JPEG", quality=95, exif=exif)
    attributes = " ".join(f'drone-dji:{name}="{value}"' for name, value in dji.items())
    packet = f"http://ns.adobe.com/xap/1.0/\0{xmp or f'<rdf:Description {attributes}/>'}".encode()
    jpeg = stream.getvalue()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jpeg[:2] + b"\xff\xe1" + (len(packet) + 2).to_bytes(2, "big") + packet + jpeg[2:])
    return path
