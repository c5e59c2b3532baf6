"""What the generators of HIP links and of offload links have in common."""

import random
from dataclasses import dataclass, field


@dataclass
class Module:
    """One source file, and the numbers of the modules whose symbols it uses."""

    number: int
    flags: list[str]
    dependencies: set[int] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"m{self.number}"


class ModuleGenerator:
    """Makes the random choices of a case. Any change to the order of the draws changes the case that a seed gives."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def some(self, *options: tuple[str, float]) -> list[str]:
        return [option for option, probability in options if self.chance(probability)]

    def other(self, module: Module) -> int:
        """Chooses this module or an earlier one, and records the dependency."""
        number = self.random.randrange(module.number + 1)
        module.dependencies.add(number)
        return number
