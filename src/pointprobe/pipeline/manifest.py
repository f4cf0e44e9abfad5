"""`run.json`: what a run is, and what produced it."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, computed_field

from ..data.point_labels import PointGoal

# Only a segmenter's run needs the newer one.
FORMAT_VERSION, SEGMENTATION_FORMAT_VERSION = 4, 5
# What tables and keys hold where there is no budget, defence or victim.
NONE = "none"


class Evaluator(NamedTuple):
    """A model that classifies a set, and the defence before it."""

    model: str
    defense: str = NONE

    @property
    def is_defended(self) -> bool:
        return self.defense != NONE


class SetKey(NamedTuple):
    attack: str
    budget: str
    through: str  # The defence that the attacker knew.
    victim: str
    seed: int


class SetEntry(BaseModel):
    """One set of clouds, and who classifies it."""

    model_config = ConfigDict(frozen=True)

    attack: str
    budget: str = NONE
    through: str = NONE
    victim: str = NONE
    seed: int = 0
    # The one class that the set holds, in a generative run.
    label: str | None = None
    source: Literal["attack", "generator", "given", "corruption"] = "attack"
    evaluators: tuple[Evaluator, ...] = ()
    clouds: int | None = None
    kept: str | None = None
    is_suite: bool = False
    # For an adaptive set and its oblivious twin, the attack of which their own is a form.
    form_of: str | None = None
    file: str | None = None

    @property
    def key(self) -> SetKey:
        return SetKey(self.attack, self.budget, self.through, self.victim, self.seed)

    @property
    def place(self) -> tuple[SetKey, str | None]:
        """What tells it from the run's other sets."""
        return self.key, self.label

    @property
    def opponent(self) -> Evaluator:
        """What the set was made against."""
        return Evaluator(self.victim, self.through)

    def attacker_for(self, evaluator: Evaluator) -> str:
        return (
            "adaptive"
            if evaluator.is_defended and evaluator.defense == self.through
            else "oblivious"
        )


class DataRecord(BaseModel):
    name: str
    synthetic: bool
    clouds: int
    sha256: str
    # Of the targets and the class names; and of the ids and the files' own axes and units.
    goals_sha256: str | None = None
    origin_sha256: str | None = None


class PartRecord(BaseModel):
    """What identifies a model, an attack or a defence."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    arguments: dict[str, str] = {}
    interface: dict[str, Any] | None = None
    weights_sha256: str | None = None
    # The user's files that it ran or read, as pairs of a name and a digest.
    files: list[tuple[str, str]] = []
    # Of the code and the values that can be reached from it in memory.
    state_sha256: str | None = None
    is_built_in: bool = False


class AuditedThreat(BaseModel):
    """One of an audit's attacks."""

    attack: str
    # The budget of its sets, which is where a search for the smallest one gives up.
    budget: str = NONE
    # The size at which accuracy is stated: in the common frame, in points or in degrees.
    stated: float
    # Whether it searches for each cloud's smallest budget.
    has_curve: bool = False
    # The attack and the budget with which the references are tested, at the stated size alone.
    check: tuple[str, str]


class AuditRecord(BaseModel):
    """The protocol of an audit."""

    version: int
    # The audited one, which is the run's first victim.
    model: str
    threats: dict[str, AuditedThreat]
    # Of the data's own lengths, or None if it came normalised.
    unit: str | None = None
    # The model on which the clouds for transfer were made.
    surrogate: str | None = None


class SegmentationRecord(BaseModel):
    """What sets a run on models that label points apart."""

    # Whether the clouds are objects with parts, and not scenes.
    has_parts: bool
    goal: PointGoal | None = None


class Manifest(BaseModel):
    """A run of any kind, in the current format."""

    model_config = ConfigDict(protected_namespaces=())

    format_version: int = FORMAT_VERSION
    kind: Literal["attack", "score", "generation"] = "attack"
    # Those of the process that began the run, and any others that went on with it.
    versions: dict[str, str]
    later_versions: list[dict[str, str]] = []
    # The format in which the folder is written, if that is an earlier one.
    migrated_from: int | None = None
    resumable: bool = True
    title: str = ""
    paper: list[str] = []
    audit: AuditRecord | None = None
    segmentation: SegmentationRecord | None = None
    # The options with which a command named the model and the data, for suggesting the next one.
    options: list[tuple[str, ...]] | None = None

    data: DataRecord
    model_labelled: bool = False
    targeted: bool = False
    victims: list[str]
    seeds: list[int]
    models: dict[str, PartRecord]
    attacks: dict[str, PartRecord] = {}
    defenses: dict[str, PartRecord] = {}
    # The further columns of each attacked cloud.
    measures: list[str] = []
    # Whatever else the clouds depend on, such as a generator, as digests by name.
    inputs: dict[str, str] = {}
    # Each model's highest probability for the first few clouds.
    probes: dict[str, list[float]] = {}
    settings: dict[str, dict[str, Any]] = {}
    # The name or weight file of the auto-encoder that rebuilt the clouds.
    autoencoder: str | None = None
    # Of a scored set.
    provenance: dict[str, Any] | None = None
    # Of a generative run: the models that took no part in training, and any target.
    witnesses: list[str] = []
    target: str | int | None = None
    sets: list[SetEntry]

    notes: list[str] = []
    doubts: list[str] = []
    # Those of the doubts that leave the figures no evidence of robustness.
    faults: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def scored(self) -> bool:
        return self.kind == "score"

    @property
    def metric(self) -> str:
        """What sentences call its figure."""
        return "mIoU" if self.segmentation else "accuracy"

    @property
    def subjects(self) -> list[str]:
        """The models that the run is about. The others are references, or show transfer."""
        return self.victims[:1] if self.audit else self.victims

    @property
    def corruption_sets(self) -> list[SetEntry]:
        return [entry for entry in self.sets if entry.source == "corruption"]

    @property
    def adversarial_sets(self) -> list[SetEntry]:
        """All but the corruptions, which have tables of their own and no files."""
        return [entry for entry in self.sets if entry.source != "corruption"]

    def add_fault(self, text: str) -> None:
        self.doubts.append(text)
        self.faults.append(text)
