"""darm.recommend as docs/recommending.md defines it, by brute force."""

import math
from collections import Counter, defaultdict
from itertools import permutations


class Recommender:
    def __init__(self, baskets, line):
        baskets = [set(basket) - {None} for basket in baskets]
        self.n, self.counts = len(baskets), Counter(item for basket in baskets for item in basket)
        self.best_sellers = sorted(self.counts, key=lambda item: (-self.counts[item], item))
        pairs = Counter(pair for basket in baskets for pair in permutations(basket, 2))
        self.partners = defaultdict(dict)
        for (x, y), together in sorted(pairs.items(), key=lambda pair: (-pair[1], pair[0])):
            if together >= line and len(self.partners[x]) < 30:
                self.partners[x][y] = together

    def weight(self, x, y):
        confidence = self.partners[x][y] / (self.counts[x] + 10)
        magnitude = 2 ** (self.counts[y].bit_length() - 1)
        return round(confidence * confidence / math.sqrt(math.sqrt(magnitude)) * 1e9)

    def rows(self, cart, k=10, fill=True):
        evidence = defaultdict(dict)
        for x in sorted(set(cart)):
            for y in self.partners[x].keys() - set(cart):
                evidence[y][x] = self.weight(x, y)
        rows = []
        for y in sorted(evidence, key=lambda y: (-sum(evidence[y].values()), y)):
            x = max(evidence[y], key=evidence[y].get)
            z = self.partners[x][y]
            lift = self.n * z / (self.counts[x] * self.counts[y])
            rows.append((y, z / self.counts[x], lift, z, [x], sum(evidence[y].values()) / 1e9))
        taken = {*cart, *evidence}
        rows += [
            (y, self.counts[y] / self.n, 1, self.counts[y], [], 0) for y in self.best_sellers if fill and y not in taken
        ]
        return [(rank, *row) for rank, row in enumerate(rows[: 1000 if k is None else k], 1)]
