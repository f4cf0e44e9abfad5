"""The options that several commands share, and the model that they describe."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from ..data import Dataset
    from ..models import Classifier
    from ..pipeline.parts import ModelSpec

RUNS = Path("pointprobe-runs")


def text(help: str, metavar: str, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


Data = Annotated[
    str,
    Option(
        help="A file or folder of clouds; 'shapes' (synthetic); or 'modelnet40', "
        "'modelnet40-aligned' or 'attack-set', which are downloaded."
    ),
]
Points = Annotated[int | None, text("Resample each cloud to this many points.", "N")]
Up = Annotated[str | None, text("The data's up axis, if not its format's usual one.", "x|y|z")]
Labels = Annotated[Path | None, text("A .npy file of labels, for clouds stored without.", "FILE")]
Classes = Annotated[list[str] | None, text("Keep only this class; repeats.", "NAME", "--class")]
Ignore = Annotated[list[str] | None, text("A class of points that is not scored; repeats.", "NAME")]
Defenses = Annotated[
    list[str] | None, text("NAME or FILE.py:CLASS, then any ,SETTING=VALUE; repeats.", "TEXT")
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        help="A setting of the training recipe. Repeats.",
        metavar="NAME=VALUE",
        show_default=False,
    ),
]
Transfer = Annotated[
    list[str] | None,
    text(
        "Another model to try the clouds on, then any ,weights=FILE ,up=y ,k=40; repeats.",
        "MODEL",
    ),
]
Adaptive = Annotated[bool, Option(help="Also attack through each defence.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Device = Annotated[
    str,
    Option(
        help="cpu, cuda, or auto: built-in networks and code for CUDA go to a GPU, if one works."
    ),
]
Scheduler = Annotated[str | None, text("Run the jobs on this Dask cluster.", "ADDRESS")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the sets and an estimated time, and stop.")]
Reuse = Annotated[
    list[Path] | None, text("Take finished clouds from this other run; repeats.", "RUN")
]
FailUnder = Annotated[
    str | None,
    text("Exit with status 3 if the accuracy under the attacks is under this.", "PERCENT"),
]

MODEL_HELP = "A bundled name, a weight, TorchScript or torch.export file, or FILE.py:NAME."
Model = Annotated[str, Option(help=MODEL_HELP)]
Weights = Annotated[Path | None, text("A checkpoint to load into the model.", "FILE[:KEY]")]
Arguments = Annotated[
    list[str] | None,
    text(
        "For the model's constructor: k=20, args.k=20 or config=x.yaml; repeats.",
        "NAME=VALUE",
        "--arg",
    ),
]
ModelUp = Annotated[str | None, text("The up axis that the model was trained with.", "x|y|z")]
Normalisation = Annotated[
    str | None,
    text(
        "How the model's training clouds were placed and scaled.",
        "sphere|centroid|cube|cube-centroid|original",
    ),
]
ClassNames = Annotated[
    str | None, text("The model's classes in order: a,b,c or a file with one a line.", "NAMES")
]
Layout = Annotated[
    str | None, text("The model's input, if the probe is wrong.", "bnc|bcn|pyg|pyg-data")
]
Normals = Annotated[
    bool | None,
    Option(
        "--normals/--no-normals",
        help="Whether the model takes normals that are estimated from the points.",
        show_default=False,
    ),
]
Features = Annotated[
    str | None, text("Which of the data's per-point features the model takes: a,b or all.", "NAMES")
]
Unit = Annotated[
    str, Option(help="Of the data's coordinates, for budgets such as 2cm: m, cm or mm.")
]
Output = Annotated[
    str | None, text("What the model returns, if the probe is wrong.", "logits|probabilities")
]
OutputKey = Annotated[str | None, text("Which item of a tuple or dict holds the scores.", "KEY")]
Categories = Annotated[
    int | None, text("The length of a segmenter's one-hot category, if the probe fails.", "N")
]
BatchSize = Annotated[int | None, text("The only batch size that the model accepts.", "N")]
Accelerate = Annotated[
    bool, Option(help="Let attacks search on a faster equivalent of your own model.")
]


@dataclass(frozen=True)
class ModelOptions:
    weights: Weights = None
    arguments: Arguments = None
    model_up: ModelUp = None
    normalisation: Normalisation = None
    class_names: ClassNames = None
    layout: Layout = None
    normals: Normals = None
    features: Features = None
    output: Output = None
    output_key: OutputKey = None
    batch_size: BatchSize = None
    categories: Categories = None
    accelerate: Accelerate = True

    def load(self, source: str, points: int | None = None, device: str = "auto") -> "Classifier":
        return self.source(source).load(points, device)

    def source(self, source: str) -> "ModelSpec":
        from ..data.layouts import read_lines
        from ..pipeline.parts import as_spec
        from ..user_code import parse_arguments

        names, key = self.class_names, self.output_key
        listed = names and (names.split(",") if "," in names else read_lines(Path(names)))
        interface = {
            "up": self.model_up,
            "normalisation": self.normalisation,
            "class_names": [name.strip() for name in listed] if listed else None,
            "layout": self.layout,
            "normals": self.normals,
            "features": self.features and [name.strip() for name in self.features.split(",")],
            "output": self.output,
            "output_key": int(key) if key and key.isdigit() else key,
            "batch_size": self.batch_size,
            "categories": self.categories,
            "accelerate": None if self.accelerate else False,
        }
        given: dict[str, Any] = {
            name: value for name, value in interface.items() if value is not None
        }
        arguments = parse_arguments(self.arguments or [])
        spec = as_spec(source)
        arguments = spec.settings.get("arguments", {}) | arguments
        spec.settings |= given | {"arguments": arguments}
        if self.weights:
            spec.settings["weights"] = self.weights
        return spec


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every field of ``ModelOptions``, gathered into its first parameter."""
    own, shared = (list(signature(f).parameters.values()) for f in (command, ModelOptions))

    def gathered(**given: Any) -> None:
        command(ModelOptions(**{option.name: given.pop(option.name) for option in shared}), **given)

    gathered.__name__, gathered.__doc__ = command.__name__, command.__doc__
    gathered.__annotations__ = {option.name: option.annotation for option in own[1:] + shared}
    gathered.__signature__ = Signature(own[1:] + shared)  # type: ignore[attr-defined]
    return gathered


def unseen_clouds(
    classifier: "Classifier",
    data: str,
    split: str,
    limit: int | None,
    points: int | None,
    **reading: Any,
) -> "Dataset":
    """The data at the model's own size, without any clouds that it was trained on."""
    from ..data import load_data

    size, seen = classifier.interface.points, classifier.trained_on
    return load_data(
        data, split, limit, points=points, default_points=size, exclude=seen, **reading
    )
