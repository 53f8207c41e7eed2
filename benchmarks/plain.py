"""The baselines of speed.py: the same work, written the way that research code does it."""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from abas import hardware
from abas.adaptation import BRANCHES
from abas.adaptation.branch import Output
from abas.config import Config

DEVICE = hardware.device()
LOADERS = 4 if hardware.on_gpu() else 0  # on a CPU, loader processes only compete for its cores
NORMALISE = [
    transforms.ToTensor(),
    transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]
TRAIN = transforms.Compose(
    [
        transforms.Resize((256, 256)),
        transforms.RandomCrop(224),
        transforms.RandomHorizontalFlip(),
        *NORMALISE,
    ]
)
TEST = transforms.Compose([transforms.Resize((224, 224)), *NORMALISE])


def backbone(name: str) -> nn.Module:
    options: dict[str, Any] = {"img_size": 224} if name.startswith("vit") else {}
    return timm.create_model(name, num_classes=0, **options).to(DEVICE)


def forever(dataset: Any, batch: int, workers: int = 0) -> Iterator[list[Tensor]]:
    loader = DataLoader(dataset, batch, shuffle=True, drop_last=True, num_workers=workers)
    for _ in itertools.count():
        for tensors in loader:
            yield [tensor.to(DEVICE) for tensor in tensors]


@torch.no_grad()
def infer(model: nn.Module, folder: Path) -> Tensor:
    loader = DataLoader(ImageFolder(folder, TEST), 36, num_workers=LOADERS)
    return torch.cat([model.eval()(images.to(DEVICE)).cpu() for images, _ in loader])


def cluster_metrics(source: Tensor, target: Tensor, logits: Tensor) -> None:
    if not find_spec("sklearn"):  # leaving this out favours the baseline
        return
    from sklearn import cluster, decomposition, metrics

    points = decomposition.PCA(64).fit_transform(torch.cat([source, target]).cpu())[len(source) :]
    labels = logits.argmax(1).cpu().numpy()
    centres = [points[labels == label].mean(0) for label in set(labels)]
    clusters = cluster.KMeans(len(centres), init=centres).fit_predict(points)
    if len(centres) > 1:
        metrics.silhouette_score(points, clusters)
        metrics.calinski_harabasz_score(points, clusters)


def stepper(
    features: nn.Module,
    head: nn.Module,
    config: Config,
    sources: Iterator[list[Tensor]],
    targets: Iterator[list[Tensor]],
) -> Callable[[], None]:
    """One fp32 step, with a pass for each domain."""
    branch = BRANCHES[config.method](config, config.bottleneck, head.out_features).to(DEVICE)
    parameters = [*features.parameters(), *head.parameters(), *branch.parameters()]
    optimiser = torch.optim.SGD(parameters, 1e-3, momentum=0.9, weight_decay=1e-3, nesterov=True)

    def step() -> None:
        (images, labels), (others, _) = next(sources), next(targets)
        source, target = (Output(f, head(f)) for f in map(features.train(), (images, others)))
        loss = F.cross_entropy(source.logits, labels) + branch.loss(source, labels, target, 0.5)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()

    return step


def finetuning(config: Config, source: Path, target: Path) -> Callable[[], None]:
    features = nn.Sequential(backbone("resnet50"), nn.Linear(2048, config.bottleneck)).to(DEVICE)
    loaders = [forever(ImageFolder(folder, TRAIN), 36, LOADERS) for folder in (source, target)]
    return stepper(features, nn.Linear(config.bottleneck, 31).to(DEVICE), config, *loaders)


def pytorch_adapt(config: Config, source: Path, target: Path) -> Callable[[], None]:
    """One DANN step."""
    from pytorch_adapt.hooks import DANNHook

    models = {
        "G": nn.Sequential(backbone("resnet50"), nn.Linear(2048, config.bottleneck)),
        "C": nn.Linear(config.bottleneck, 31),
        "D": nn.Sequential(BRANCHES["dann"](config, config.bottleneck, 31).network, nn.Flatten(0)),
    }
    hook = DANNHook(
        [torch.optim.SGD(m.to(DEVICE).parameters(), 1e-3, momentum=0.9) for m in models.values()]
    )
    sources, targets = (
        forever(ImageFolder(folder, TRAIN), 36, LOADERS) for folder in (source, target)
    )
    domains = {
        "src_domain": torch.zeros(36, device=DEVICE),
        "target_domain": torch.ones(36, device=DEVICE),
    }

    def step() -> None:
        (images, labels), (others, _) = next(sources), next(targets)
        hook(models | domains | {"src_imgs": images, "src_labels": labels, "target_imgs": others})

    return step


def skada(config: Config, source: Path, target: Path) -> Callable[[], None]:
    """One DANN step. skada takes arrays, so its images are decoded before the clock starts."""
    from skada.deep import DANN

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.features = nn.Sequential(backbone("resnet50"), nn.Linear(2048, config.bottleneck))
            self.head = nn.Linear(config.bottleneck, 31)

        def forward(self, images: Tensor, sample_weight: None = None) -> Tensor:
            return self.head(self.features(images))

    branch = BRANCHES["dann"](config, config.bottleneck, 31).network
    branch.extend([nn.Sigmoid(), nn.Flatten(0)])
    options = {"batch_size": 36, "max_epochs": 1, "train_split": None, "warm_start": True}
    network = DANN(Network(), "features", domain_classifier=branch, device=DEVICE, **options)
    network.set_params(verbose=0, lr=1e-3)
    batches = [next(forever(ImageFolder(folder, TRAIN), 36)) for folder in (source, target)]
    images, labels = (torch.cat(column).cpu().numpy() for column in zip(*batches, strict=True))
    domains = torch.tensor([1, -2]).repeat_interleave(36).numpy()
    return lambda: network.fit(images, labels, sample_domain=domains)


def inference(name: str, folder: Path) -> Callable[[], Tensor]:
    return partial(infer, backbone(name), folder)


def metrics(sources: int, targets: int) -> Callable[[], None]:
    shapes = (sources, 512), (targets, 512), (targets, 31)
    return partial(cluster_metrics, *map(torch.randn, shapes))


def cached_trial(
    config: Config, source: Tensor, labels: Tensor, target: Tensor, steps: int, every: int
) -> None:
    width = config.bottleneck
    layers = (
        nn.BatchNorm1d(source.shape[1]),
        nn.Linear(source.shape[1], width),
        nn.BatchNorm1d(width),
    )
    features, head = nn.Sequential(*layers, nn.ReLU()).to(DEVICE), nn.Linear(width, 31).to(DEVICE)
    datasets = TensorDataset(source, labels), TensorDataset(target, target[:, 0])
    step = stepper(features, head, config, *(forever(dataset, 64) for dataset in datasets))
    for done in range(1, steps + 1):
        step()
        if done % every == 0:
            with torch.no_grad():
                on_source, on_target = (features.eval()(x.to(DEVICE)) for x in (source, target))
                cluster_metrics(on_source, on_target, head(on_target))
            copy.deepcopy(features.state_dict())
