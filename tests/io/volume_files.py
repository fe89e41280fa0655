"""NIfTI, NRRD and MetaImage files for tests. The last two are written by hand, so that ITK is not its own witness."""

import gzip
import zlib

import nibabel
import numpy as np


def write_nifti(path, voxels, affine=None, units=("unknown",), kind=nibabel.Nifti1Image, **fields):
    """`voxels` are in the file's order: (W, H) or (W, H, T)."""
    image = kind(voxels, np.eye(4) if affine is None else affine)
    image.header.set_xyzt_units(*units)
    for field, value in fields.items():
        image.header[field] = value
    nibabel.save(image, path)
    return path


def _vector(values):
    return f"({','.join(map(str, values))})"


def write_nrrd(path, voxels, steps=None, origin=(0, 0, 0), first_axis=None, zipped=False, lines=()):
    """`voxels` are (W, H, T), after one more axis if `first_axis` gives its kind. `steps` are in LPS."""
    steps = np.eye(3) if steps is None else steps
    extra = [first_axis] if first_axis else []
    header = [
        "NRRD0004",
        f"type: {'float' if voxels.dtype == np.float32 else voxels.dtype}",
        f"dimension: {voxels.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape))}",
        f"space directions: {' '.join(['none'] * len(extra) + [_vector(step) for step in steps])}",
        f"kinds: {' '.join([*extra, 'domain domain domain'])}",
        "endian: little",
        f"encoding: {'gzip' if zipped else 'raw'}",
        f"space origin: {_vector(origin)}",
        *lines,
    ]
    data = voxels.tobytes(order="F")
    if path.suffix == ".nhdr":
        path.with_suffix(".raw").write_bytes(data)
        header, data = [*header, f"data file: {path.stem}.raw"], b""
    path.write_bytes("\n".join([*header, "", ""]).encode() + (gzip.compress(data) if zipped else data))
    return path


def write_metaimage(path, voxels, zipped=False, lines=()):
    data = zlib.compress(voxels.tobytes(order="F")) if zipped else voxels.tobytes(order="F")
    header = [
        "ObjectType = Image",
        f"NDims = {voxels.ndim}",
        f"DimSize = {' '.join(map(str, voxels.shape))}",
        f"ElementType = MET_{'UCHAR' if voxels.dtype == np.uint8 else 'USHORT'}",
        *(["CompressedData = True", f"CompressedDataSize = {len(data)}"] if zipped else []),
        *lines,
        f"ElementDataFile = {path.stem + '.raw' if path.suffix == '.mhd' else 'LOCAL'}",
    ]
    if path.suffix == ".mhd":
        path.with_suffix(".raw").write_bytes(data)
        data = b""
    path.write_bytes("\n".join([*header, ""]).encode() + data)
    return path
