int corners(int sides) { return sides; }
