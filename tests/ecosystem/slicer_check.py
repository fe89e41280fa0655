"""Run by a Python that has `slicer-core`: loads scans and their pre-labels as 3D Slicer does.

For each pair of paths it prints what it finds, and saves the segmentation again, cropped, as an editor would.
"""

import json
import sys

import slicer
from vtkmodules.util.numpy_support import vtk_to_numpy


def load(scene, storage_class, node_class, path):
    node, storage = scene.AddNewNodeByClass(node_class), scene.AddNewNodeByClass(storage_class)
    storage.SetFileName(path)
    assert storage.ReadData(node), path
    return node, storage


for scan, prelabel in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    scene = slicer.vtkMRMLScene()
    volume, _ = load(scene, "vtkMRMLVolumeArchetypeStorageNode", "vtkMRMLScalarVolumeNode", scan)
    node, storage = load(scene, "vtkMRMLSegmentationStorageNode", "vtkMRMLSegmentationNode", prelabel)
    segment = node.GetSegmentation().GetNthSegment(0)
    labels = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    assert logic.ExportSegmentsToLabelmapNode(node, ["Segment_1"], labels, volume)  # resampled onto the scan
    values, inside = (vtk_to_numpy(each.GetImageData().GetPointData().GetScalars()) for each in (volume, labels))
    storage.SetFileName(prelabel.replace(".seg.nrrd", ".saved.seg.nrrd"))
    storage.SetCropToMinimumExtent(True)
    assert storage.WriteData(node)
    covers = bool(((values > 127) == (inside > 0)).all())
    print(json.dumps({"name": segment.GetName(), "tagged": segment.HasTag("Origin"), "covers_the_bright_part": covers}))
