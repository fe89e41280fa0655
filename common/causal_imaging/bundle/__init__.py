"""What makes a folder of configs and weights a bundle."""
