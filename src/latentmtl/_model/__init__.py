"""What every way of fitting is given, and the interface of the model that it leaves."""
