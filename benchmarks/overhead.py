"""What an attack adds to the time of the passes of a model that is not ours."""

from textbook import Textbook
from timing import Timed, clouds, parser, seconds

import pointprobe as pp
from pointprobe.attacks.registry import parse_attack

options = parser(__doc__)
options.add_argument("--attacks", nargs="+", default=["pgd", "3d-adv,steps=20,keep=last"])
given = options.parse_args()
data = clouds(given.data, 4)
for name in given.models:
    model = Timed(Textbook(name, pp.load_model(name)).eval())
    adapted = pp.adapt(model, accelerate=False)
    for attack in map(parse_attack, given.attacks):

        def job(attack=attack, adapted=adapted):
            attack(adapted, data.points, data.labels, budget=pp.Linf(0.01))

        pp.attacks.FGSM()(adapted, data.points[:1], data.labels[:1], budget=pp.Linf(0.01))
        model.seconds = 0
        total = seconds(job)
        print(f"{name}, {attack.label}: {total / model.seconds - 1:.1%} more than the model")
