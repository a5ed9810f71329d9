"""Files written by released versions, with the float64 outputs that those versions gave."""
