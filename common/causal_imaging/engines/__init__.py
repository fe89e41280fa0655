"""Training and prediction on MONAI's ignite engines."""
