"""How often `darm.recommend` finds what a later basket holds, and how quickly it answers."""
