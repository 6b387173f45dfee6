"""The family `auto`: a physically shaped linear model, corrected by networks and trees where that helps."""
