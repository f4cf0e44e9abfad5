"""Whether a GAN's critic can tell attacked clouds from clean ones (the AdvPC paper's Figure 21)."""

from matplotlib.figure import Figure
from scipy.stats import mannwhitneyu
from timing import clouds, parser

import pointprobe as pp

options = parser(__doc__)
options.add_argument("critics", nargs="+", help="files from `pointprobe train r-gan` or `l-gan`")
options.add_argument("--limit", type=int, default=50)
options.add_argument("--figure", default="priors.png")
given = options.parse_args()
data, victim = clouds(given.data, given.limit), pp.load_model("pointnet")
attacks = {
    "soft L2": (pp.attacks.CW(steps=100, rounds=2), None),
    "hard Linf": (pp.attacks.Adv3D(), pp.Linf(0.18)),
}
sets = {"clean": data.points} | {
    name: attack(victim, data.points, data.labels, budget=budget).points
    for name, (attack, budget) in attacks.items()
}
figure = Figure(figsize=(4 * len(given.critics), 3), layout="constrained")
for axes, path in zip(
    figure.subplots(1, len(given.critics), squeeze=False)[0], given.critics, strict=True
):
    critic = pp.load_model(path)
    scores = {name: critic(points)[:, 0].numpy() for name, points in sets.items()}
    axes.hist(list(scores.values()), label=list(scores))
    axes.set(title=critic.card.architecture, xlabel="Critic's score", ylabel="Clouds")
    axes.margins(y=0.4)
    axes.legend(frameon=False)
    for name in attacks:
        area = mannwhitneyu(scores["clean"], scores[name]).statistic / len(data) ** 2
        print(f"{critic.card.architecture}, {name}: area under the ROC curve {area:.2f}")
figure.savefig(given.figure, dpi=110)
