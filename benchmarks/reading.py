"""Reading one cloud of a million points, and 10,000 clouds, beside the library that does it."""

import tempfile
from pathlib import Path

import h5py
import laspy
import numpy as np
import trimesh
from pypcd4 import PointCloud
from timing import race

import pointprobe as pp


def write_hdf5(path, clouds):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=clouds, compression="gzip")
        file["label"] = np.arange(len(clouds)) % 40


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["data"][()], file["label"][()]


def write_las(path, points):
    las = laspy.create(point_format=0)
    las.header.scales = [1e-6] * 3
    las.x, las.y, las.z = points.T
    las.write(path)


def write_folder(path, clouds):
    for index, cloud in enumerate(clouds):
        (path / f"class{index % 10}").mkdir(parents=True, exist_ok=True)
        np.savetxt(path / f"class{index % 10}" / f"{index}.xyz", cloud, fmt="%.6f")


ONE_CLOUD = {
    "a.xyz": (lambda path, x: np.savetxt(path, x, fmt="%.6f"), np.loadtxt),
    "a.ply": (
        lambda path, x: trimesh.PointCloud(x).export(path),
        lambda p: trimesh.load(p, process=False),
    ),
    "a.pcd": (
        lambda path, x: PointCloud.from_xyz_points(x).save(path),
        lambda p: PointCloud.from_path(p).numpy(),
    ),
    "a.las": (write_las, lambda path: laspy.read(path).xyz),
    "a.npy": (np.save, np.load),
}
MANY_CLOUDS = {
    "b.h5": (write_hdf5, read_hdf5),
    "b.npz": (lambda path, x: np.savez(path, points=x), lambda path: np.load(path)["points"]),
    "xyz files": (write_folder, lambda path: [np.loadtxt(file) for file in path.glob("*/*")]),
}


def compare(formats, points, read, repeats):
    for name, (write, library) in formats.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write(path, points)
            jobs = {"library": lambda p=path, f=library: f(p), "ours": lambda p=path: read(p)}
            theirs, ours = race(jobs, repeats).values()
        print(f"{name:10} library {theirs:.4f} s   ours {ours:.4f} s   {ours / theirs:.2f}×")


def main():
    points = np.random.default_rng(0).standard_normal((10_000, 1024, 3), np.float32)
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    print("load_points, 1,024,000 points")
    compare(ONE_CLOUD, points[:1000].reshape(-1, 3), pp.load_points, repeats=5)
    print("load_data, 10,000 clouds of 1,024 points")
    compare(MANY_CLOUDS, points, pp.load_data, repeats=1)


if __name__ == "__main__":
    main()
