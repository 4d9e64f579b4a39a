"""Convolutions whose outputs each read a few planes: depthwise, in narrow groups, or by table."""
