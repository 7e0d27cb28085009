"""Finding the labelled photos of a data set, in whichever layout it has."""
