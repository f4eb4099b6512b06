"""Choices and several classes, fitted by the variational engine on tables of situations."""
