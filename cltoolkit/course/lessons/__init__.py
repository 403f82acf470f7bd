"""Each notebook's explorers and exercise checks, in a file named after it. No lesson imports another."""
