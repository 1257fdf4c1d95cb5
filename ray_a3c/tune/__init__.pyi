from .trainable import A3CTrainable as A3CTrainable
