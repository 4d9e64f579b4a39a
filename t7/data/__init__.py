"""The data that models run on: pictures, arrays, labels and lists."""
