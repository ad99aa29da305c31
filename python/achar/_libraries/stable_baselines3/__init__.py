"""Support for the environments and buffers of Stable-Baselines3."""
